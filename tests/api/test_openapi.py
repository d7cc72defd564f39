"""The OpenAPI file is complete, and no request that Schemathesis derives from it causes a 500."""

import json
import re
import subprocess
import sys

import jsonschema
import pytest

from stoker_schemas.kinds import KINDS
from tests.support.cluster import scripted_model
from tests.support.scripted import script


@pytest.mark.slow
def test_every_route_is_described_and_its_examples_are_valid(http):
    for methods in http.get("/openapi.json").json()["paths"].values():
        for operation in methods.values():
            assert operation["description"]
            assert re.search("ErrorResponse|TgiError", str(operation["responses"]["401"]))
            assert "HTTPValidationError" not in str(operation["responses"])
    assert (
        "greedy"
        in http.get("/openapi.json").json()["components"]["schemas"]["GenerationInput"]["properties"]["temperature"][
            "description"
        ]
    )
    body = http.get("/openapi.json").json()["paths"]["/v1/jobs"]["post"]["requestBody"]
    for example in body["content"]["application/json"]["examples"].values():
        assert http.post("/v1/jobs", json=example["value"]).status_code in (202, 404)


@pytest.fixture
def document(http):
    return http.get("/openapi.json").json()


def fits(document, schema, value):
    return jsonschema.Draft202012Validator(schema | {"components": document["components"]}).is_valid(value)


def test_a_jobs_kind_decides_its_result(document, http, client):
    job = http.get(f"/v1/jobs/{client.run('generation', script()).id}").json()
    schema = {"$ref": "#/components/schemas/Job"}
    assert document["components"]["schemas"]["Job"]["discriminator"]["mapping"].keys() == KINDS.keys()
    assert fits(document, schema, job)
    assert fits(document, schema, job | {"result": None})
    # Its outputs have no score, which a beam's must.
    assert not fits(document, schema, job | {"kind": "beam"})


def test_real_events_fit_the_stream_and_the_webhook(document, client):
    response = document["paths"]["/v1/jobs/{job_id}/events"]["get"]["responses"]["200"]
    stream = response["content"]["text/event-stream"]["itemSchema"]["properties"]["data"]["contentSchema"]
    webhook = document["webhooks"]["job_ended"]["post"]["requestBody"]["content"]["application/json"]["schema"]
    jobs = [
        client.submit("generation", script(5, step=0.02)),
        client.submit("generation", script(then="fail")),
        client.cancel(client.submit("generation", script(), model="unserved")),
    ]
    events = [event for job in jobs for event in client.stream(job)]
    assert {event.type for event in events} >= {"queued", "started", "progress", "done", "failed", "cancel"}
    for event in events:
        assert fits(document, stream, event.model_dump()), event
        assert fits(document, webhook, event.model_dump()) == event.terminal
    assert not fits(document, stream, events[0].model_dump() | {"type": "started"})


def test_each_kinds_result_and_progress_keys_are_described(document):
    schemas = document["components"]["schemas"]
    for kind in KINDS.values():
        assert {"$ref": f"#/components/schemas/{kind.update.__name__}"} in (
            schemas["ProgressEvent"]["properties"]["data"]["anyOf"]
        )
        for model in (kind.result, kind.update):
            own = model.model_json_schema(mode="serialization")
            # Another class of the same name would have taken its place.
            for name, schema in (own.get("$defs", {}) | {model.__name__: own}).items():
                assert schemas[name].get("properties", {}).keys() == schema.get("properties", {}).keys()


def without_nested_formats(spec):
    """Each format of a structural tag keeps its own fields. Every way of nesting them would be 45,000 cases more."""
    schemas, text = spec["components"]["schemas"], {"$ref": "#/components/schemas/ConstString"}
    schemas["Tag"]["properties"]["content"] = text
    for name in ("Alternatives", "Concatenation"):
        schemas[name]["properties"]["elements"]["items"] = text
    return spec


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_schemathesis_finds_no_server_error(deploy, tmp_path):
    models = {task: scripted_model(task=task) for task in ("text", "whisper", "image", "embed", "speech", "rerank")}
    cluster = deploy(models=models, lease_seconds=1).start()
    # Every job ends at once, so that no stream or `Prefer: wait` holds the run up.
    cluster.sql("""CREATE FUNCTION expire() RETURNS trigger LANGUAGE plpgsql AS
                       'BEGIN NEW.deadline_at = now() + interval ''0.2 s''; RETURN NEW; END';
                   CREATE TRIGGER expire BEFORE INSERT ON jobs FOR EACH ROW EXECUTE FUNCTION expire()""")
    checks = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"
    flags = ["--checks", checks, "--max-examples", "8", "--seed", "1", "--suppress-health-check", "all"]
    # The first are the same routes as at the root. The second rightly says 503 once the run has drained a worker.
    flags += ["--exclude-path-regex", "^/(tgi/|health$)"]
    # This would leave the other routes no model to reach.
    flags += ["--exclude-operation-id", "remove_model"]
    (tmp_path / "flat.json").write_text(json.dumps(without_nested_formats(cluster.http.get("/openapi.json").json())))
    for spec, phases in [("flat.json", "coverage"), (f"{cluster.url}/openapi.json", "examples,fuzzing,stateful")]:
        command = [sys.executable, "-m", "schemathesis.cli", "run", spec, "--url", cluster.url, "--phases", phases]
        # With no variables, since each request would search them all for a proxy.
        done = subprocess.run([*command, *flags], cwd=tmp_path, env={}, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
    assert cluster.sql("SELECT count(*) FROM jobs")[0][0] > 10
