"""`stoker models` and its kin change a running `stoker up`, with real vLLM and jobs under way."""

import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
import torch
from filelock import FileLock
from huggingface_hub import get_hf_file_metadata, hf_hub_url
from safetensors.torch import load_file, save_file

from stoker import ApiError
from tests.support import command
from tests.support.up import Up
from tests.support.waiting import until
from tests.workers.text.support import greedy
from tests.workers.text.tiny import tiny_adapter, tiny_model

pytestmark = [pytest.mark.model, pytest.mark.timeout(600)]

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
PROMPT = [504, 3426, 314]
ENGINE = {"dtype": "float32", "max_model_len": 512, "kv_cache_memory_bytes": 2**26}
SMALL = [f"engine.{name}={value}" for name, value in ENGINE.items()]


@pytest.fixture(scope="module")
def stack(servers, tmp_path_factory):
    folder = tmp_path_factory.mktemp("changes")
    models = {"old": tiny_model(folder / "old", width=32), "new": tiny_model(folder / "new")}
    models |= {name: tiny_adapter(models["new"], folder / name, rank) for name, rank in [("legal", 4), ("large", 40)]}
    config = '[models.old]\nsource = "./old"\naliases = ["chat"]\n' + "\n".join(SMALL).replace("float32", '"float32"')
    up = Up(folder, config, env={"HF_HUB_CACHE": str(folder / "hub")}, servers=servers)
    url = f"http://127.0.0.1:{up.port}"

    def stoker(*arguments, status=0):
        process = command.start(url, *arguments, cwd=folder, text=True)
        out, err = process.communicate()
        assert process.returncode == status, err
        return out + err

    with up.running() as client:
        yield SimpleNamespace(client=client, stoker=stoker, url=url, models=models, folder=folder)


def tokens_of(client, model, **options):
    job = client.run("generation", {"token_ids": PROMPT, "max_new_tokens": 12} | options, model=model)
    assert job.status == "succeeded", job.error
    return job.result.outputs[0].token_ids


def workers_of(client, model):
    return [worker.id for worker in client.workers() if worker.model == model]


def test_no_job_fails_while_a_model_and_adapters_are_added_an_alias_moves_and_the_old_model_goes(stack):
    client, stoker, stop = stack.client, stack.stoker, threading.Event()
    expected = {name: greedy(PROMPT, model, max_new_tokens=12) for name, model in stack.models.items()}
    assert tokens_of(client, "chat") == expected["old"]

    def keep_submitting():
        seen = []
        while not stop.wait(0.3):
            seen.append(tokens_of(client, "chat"))
        return seen

    with ThreadPoolExecutor(1) as pool:
        load = pool.submit(keep_submitting)
        try:
            assert "new is ready" in stoker("models", "add", "new", "./new", *SMALL, "engine.enable_lora=true")
            first = workers_of(client, "new")
            client.update_model("new", adapters={"legal": str(stack.folder / "legal")})
            assert tokens_of(client, "new", adapter="legal") == expected["legal"]

            long = {"token_ids": PROMPT, "max_new_tokens": 30, "ignore_eos": True}
            backlog = [client.submit("generation", long, model="chat") for _ in range(48)]
            client.pause("old")
            backlog.append(client.submit("generation", long, model="chat"))
            stoker("models", "alias", "chat", "new")
            assert "yet to finish" in stoker("models", "remove", "old")
            stoker("resume", "old")
            assert {(job.model, job.status) for job in map(client.wait, backlog)} == {("old", "succeeded")}
            until(lambda: not workers_of(client, "old"))

            weights = load_file(file := stack.folder / "large/adapter_model.safetensors")
            save_file({name: torch.full_like(values, torch.nan) for name, values in weights.items()}, file)
            said = stoker("models", "set", "new", "adapters.nan=./large", "adapters.empty=./old", status=1)
            assert all(words in said for words in ("holds NaN", "no adapter_config.json", "adapters.nan="))
            with pytest.raises(ApiError, match="'nan' cannot be used"):
                tokens_of(client, "new", adapter="nan")
            assert (tokens_of(client, "new", adapter="legal"), workers_of(client, "new")) == (expected["legal"], first)

            # The engine has no room for this rank, so it starts again, with the broken one still in its settings.
            save_file(weights, file)
            client.update_model("new", adapters={"nan": None, "large": str(stack.folder / "large")})
            assert tokens_of(client, "new", adapter="large") == expected["large"]
            assert (workers_of(client, "new") != first, list(client.model("new").limits.adapter_errors)) == (
                True,
                ["empty"],
            )
        finally:
            stop.set()
        assert set(map(tuple, load.result())) == {tuple(expected["old"]), tuple(expected["new"])}
    assert not list(client.jobs(status="failed"))
    assert stoker("models").splitlines()[1].split()[:5] == ["new", "text", "ready", str(stack.folder / "new"), "chat"]


def test_add_shows_the_download_and_reports_a_failure(stack):
    # The hub's lock holds the weights back, or the download could end between two looks at it.
    weights = get_hf_file_metadata(hf_hub_url(MINILM, "model.safetensors"))
    with FileLock(stack.folder / f"hub/.locks/models--{MINILM.replace('/', '--')}/{weights.etag}.lock"):
        adding = command.start(stack.url, "models", "add", "vectors", MINILM, "--task", "embed", text=True)
        assert any(line.startswith("vectors: downloading") for line in adding.stderr)
    assert "".join(adding.communicate()).endswith("vectors is ready.\n")
    assert adding.returncode == 0
    assert len(stack.client.run("embed", {"texts": "a"}).result.embeddings[0]) == 384

    said = stack.stoker("models", "add", "typo", "not/a/model", "--alias", "chat", status=1)
    assert "neither a folder nor a model on the hub. It was not added." in said
    assert "do not fit RAM" in stack.stoker("models", "add", "huge", "./new", "memory_gib=1e6", status=1)
    assert {"typo", "huge"}.isdisjoint(model.id for model in stack.client.models())


def test_tenants_and_usage(stack):
    stoker = stack.stoker
    stoker("tenants", "set", "lab", "max_running=2", "max_queued=1000000")
    assert "max_queued=1000000" in stoker("tenants", "set", "lab", "max_running=").splitlines()[1]
    assert [line.split()[0] for line in stoker("tenants").splitlines()] == ["TENANT", "default", "lab"]
    assert "max_queued" not in stoker("tenants", "reset", "lab")
    model = stack.client.run("generation", {"prompt": "a", "max_new_tokens": 1}).model
    assert ["default", model] in [line.split()[1:3] for line in stoker("usage").splitlines()]
