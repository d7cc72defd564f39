"""The client commands, run as a user runs them."""

import json
import re
import signal
import subprocess
from datetime import UTC, datetime, timedelta

import pytest

from stoker_cli.stack.servers import free_port
from stoker_cli.terminal import plain
from tests.support import command
from tests.support.cluster import STOKER, scripted_model
from tests.support.scripted import expected_text, script

pytestmark = pytest.mark.slow


def test_generate_prints_the_text_or_the_job(stoker):
    assert stoker("generate", "{}", "--max-new-tokens", "4") == expected_text(4) + "\n"
    job = json.loads(stoker("generate", "-", "--json", "--set", "top_k=3", stdin="{}".encode("utf-16")))
    assert (job["status"], job["input"]["prompt"], job["input"]["top_k"]) == ("succeeded", "{}", 3)


def test_a_detached_job_can_be_watched_read_listed_and_retried(stoker):
    job_id = stoker("generate", "{}", "--detach", "--group", "detached").strip()
    assert stoker("watch", job_id) == stoker("retry", job_id) == expected_text(3) + "\n"
    assert json.loads(stoker("watch", job_id, "--json").splitlines()[-1])["type"] == "done"
    assert json.loads(stoker("get", job_id))["status"] == "succeeded"
    assert stoker("jobs", "--group", "detached").splitlines()[2].split()[:4] == [
        job_id,
        "generation",
        "scripted",
        "succeeded",
    ]


def test_cancel_takes_ids_or_filters(stoker, client):
    jobs = [client.submit("generation", script(), model="unserved", group="doomed") for _ in range(3)]
    search = ["jobs", "--all-tenants", "-q", "DOOM", "--since", "2020-01-01"]
    assert [line.split()[0] for line in stoker(*search).splitlines()[1:]] == [job.id for job in reversed(jobs)]
    assert stoker("cancel", jobs[0].id) == f"{jobs[0].id} cancelled\n"
    assert stoker("cancel", "--group", "doomed") == "Cancelled 2 jobs.\n"
    assert "job ids" in stoker("cancel", status=2)


def test_ctrl_c_cancels_the_job(start, client):
    process = start("generate", '{"step": 0.01}', "--max-new-tokens", "50000", "--group", "interrupted")
    assert process.stdout.read(6) == b"0 1 2 "
    process.send_signal(signal.SIGINT)
    process.communicate(timeout=60)
    assert (process.returncode, client.group("interrupted").counts["cancelled"]) == (130, 1)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["generate", '{"then": "fail"}'], "failed: RuntimeError: scripted failure"),
        (["generate", "{}", "--model", "scriptd"], "Did you mean 'scripted'?"),
        (["get", "nonsense"], "There is no job 'nonsense'"),
        (["jobs", "--data", "/nowhere"], "No stack is running"),
        (["worker", "--model", "chat"], "database_url is not set"),
        (["api"], "database_url is not set"),
    ],
)
def test_a_failure_is_one_clear_line(stoker, arguments, words):
    (line,) = stoker(*arguments, status=1).splitlines()
    assert words in line


def test_a_worker_for_an_unknown_model_says_so(cluster):
    command = [*STOKER, "worker", "--model", "nonsense"]
    done = subprocess.run(command, env=cluster.environment(), capture_output=True, text=True)
    assert (done.returncode, "There is no model 'nonsense'" in done.stderr) == (1, True)


def test_the_help_lists_shared_flags_after_a_commands_own(stoker):
    text = stoker("embed", "--help")
    flags = re.findall(r"^\W (--[\w-]+)", text, re.MULTILINE)
    own = ["--lines", "--normalize", "--truncate"]
    shared = [
        "--set",
        "--model",
        "--priority",
        "--group",
        "--deadline",
        "--start-at",
        "--after",
        "--retention",
        "--detach",
        "--json",
        "--url",
        "--data",
    ]
    assert flags == [*own, *shared, "--help"]
    assert "<bool>" not in text


def test_a_terminal_never_obeys_a_jobs_text():
    assert plain("a\x1b]0;title\x07\r\nb\ud800") == "a\ufffd]0;title\ufffd\nb\ufffd"


def test_a_workflow_file_is_followed_to_its_end_and_retried(stoker, client, tmp_path):
    steps = {"first": {"kind": "generation", "input": script()}}
    steps["second"] = {"kind": "generation", "input": {"prompt": {"$from": "first", "path": "/outputs/0/text"}}}
    (file := tmp_path / "flow.json").write_text(json.dumps({"steps": steps}), "utf-8-sig")
    assert re.findall(r"(\w+) +succeeded +1 of 1", stoker("workflow", file)) == ["first", "second"]
    later = stoker(
        "workflow", file, "--detach", "--start-at", f"{datetime.now(UTC) + timedelta(days=2):%F} 22:00"
    ).strip()
    assert "--retry" in stoker("workflow", later, "--cancel", status=1)
    assert json.loads(stoker("workflow", later, "--retry", "--json"))["status"] == "succeeded"
    steps["second"]["after"] = ["frist"]
    assert "steps.second.after.0" in stoker("workflow", "-", stdin=json.dumps({"steps": steps}).encode(), status=1)


def test_a_job_takes_a_parent_and_a_retention(stoker, client):
    parent = client.run("generation", script())
    job = client.get(stoker("generate", "{}", "--after", parent.id, "--retention", "600", "--detach").strip())
    job = client.wait(job)
    assert (job.after, job.retained_until - job.finished_at) == ([parent.id], timedelta(seconds=600))


@pytest.mark.parametrize(
    ("arguments", "reason"),
    [
        (["models", "set", "scripted", "engine=", "engine.dtype=float32"], "unsets the whole table"),
        (["workflow", "workflow_1", "--cancel", "--retry"], "Cannot be combined with --retry"),
        (["workflow", "workflow_1", "--retry", "--start-at", "2030-01-01 22:00"], "Takes a file"),
        (["batch", __file__, "--cancel", "--retry"], "Cannot be combined with --retry"),
    ],
)
def test_arguments_that_contradict_each_other_are_refused(stoker, arguments, reason):
    assert reason in stoker(*arguments, status=2)


def test_a_job_that_is_not_due_is_listed_as_waiting_and_workers_events_are_printed(stoker, client):
    job = client.submit("generation", {"prompt": "{}"}, start_at=datetime.now(UTC) + timedelta(days=1))
    assert re.search(rf"{job.id}.* waiting", stoker("jobs", "--status", "queued"))
    assert re.search(r"scripted-\w+ +started +On ", stoker("workers", "--events"))


def test_a_command_that_finds_no_service_says_how_to_start_or_name_one(stoker):
    said = stoker("jobs", "--url", f"http://127.0.0.1:{free_port()}", status=1)
    assert said.endswith("refused. Start it with `stoker up`, or give its address in STOKER_URL.\n")


@pytest.mark.parametrize("words", ["models remove scripted", "tenants reset default"])
def test_an_address_before_a_subcommand_is_the_one_that_it_changes(stoker, words):
    (group, *rest), elsewhere = words.split(), f"127.0.0.1:{free_port()}"
    assert elsewhere in stoker(group, "--url", f"http://{elsewhere}", *rest, status=1)


def test_a_file_that_is_refused_stops_no_other_recording(deploy, tmp_path):
    cluster = deploy(models={"ears": scripted_model(task="whisper")}, limits={"max_upload_bytes": 1024}).start(
        workers=[]
    )
    (talks := tmp_path / "talks").mkdir()
    for name, size in {"a.wav": 10, "b.wav": 1025, "c.wav": 10}.items():
        (talks / name).write_bytes(name.encode().ljust(size))
    process = command.start(cluster.url, "transcribe", talks, "--detach", text=True)
    printed, errors = process.communicate()
    assert printed.split() == [job.id for job in cluster.client.jobs()][::-1]
    assert (process.returncode, len(printed.split()), "b.wav" in errors, "1 of 3 failed" in errors) == (
        1,
        2,
        True,
        True,
    )


def test_an_add_that_is_interrupted_says_that_its_alias_has_not_moved(start, client):
    adding = start("models", "add", "slow", "a/b", "--alias", "main")
    assert b"waiting for a worker" in adding.stderr.readline()
    adding.send_signal(signal.SIGINT)
    assert b"To move it: stoker models alias main slow" in adding.communicate()[1]
    assert client.model("slow").aliases == []
    client.remove_model("slow")


def test_a_job_that_waits_for_a_failing_model_is_told_the_cause(failing_cluster):
    words = [*STOKER, "generate", "{}", "--url", failing_cluster.url]
    with subprocess.Popen(words, stderr=subprocess.PIPE, text=True) as run:
        cause = next((line for line in run.stderr if not line.startswith("Queued")), "")
        run.terminate()
    assert cause == "RuntimeError: No weights.\n"
