"""The docs' examples run. Those for Whisper, images and embeddings do so beside their engines."""

import json
import re
import shlex
import tomllib

import pytest
import typer.main

from stoker_cli.main import app
from stoker_schemas.config import Settings
from stoker_schemas.prompts import Message
from stoker_schemas.structured import Structured
from tests.docs.test_how_tos import TABLE
from tests.docs.test_pages import PAGES
from tests.support.cluster import scripted_model
from tests.support.examples import blocks, commands, run_examples
from tests.support.scripted import expected_text, script
from tests.support.waiting import until


def test_every_config_example_is_valid():
    examples = [tomllib.loads(code) for page in PAGES for code in blocks(page, "toml")]
    assert len(examples) > 5
    for example in examples:
        whole = example if example.keys() <= Settings.model_fields.keys() else {"models": {"chat": example}}
        models = {name: {"source": "s"} | model for name, model in whole.get("models", {}).items()}
        Settings.model_validate(whole | {"models": models})


@pytest.mark.slow
def test_every_command_and_flag_exists():
    lines = [line for page in PAGES for line in commands(page) if line.startswith("stoker ")]
    assert len(lines) > 20
    for line in lines:
        command, words = typer.main.get_command(app), shlex.split(re.sub(r"[][]| \| .*", "", line), comments=True)[1:]
        while hasattr(command, "commands") and words and not words[0].startswith("-"):
            command = command.commands[words.pop(0)]
        known = {flag for parameter in command.params for flag in parameter.opts}
        assert {word for word in words if re.fullmatch(r"--?[a-z-]*[a-z]", word)} <= known, line


def test_the_json_examples_are_valid():
    tag, message = map(json.loads, blocks("docs/generation.md", "json"))
    assert (Structured.model_validate(tag).form, len(Message.model_validate(message).parts)) == ("structural_tag", 2)


@pytest.mark.slow
def test_the_browser_example(console, cluster, client):
    [code], job = blocks("docs/api.md", "js"), client.submit("generation", script(50, step=0.02))
    page, values = console(cluster, "new"), {"api": cluster.url, "id": job.id, "token": client.token(job).token}
    page.evaluate(f"({{api, id, token}}) => {{ window.output = document.createElement('p'); {code} }}", values)
    until(lambda: page.evaluate("output.textContent") == expected_text(50))


@pytest.mark.slow
def test_the_runner_example(deploy):
    cluster = deploy(models={"echo": scripted_model(runner="echo:Echo")})
    (cluster.folder / "echo.py").write_text(*blocks("docs/contributing.md", "python"))
    assert cluster.start().client.run("generation", {"prompt": "Say it again"}).text == "Say it again "


@pytest.mark.model
@pytest.mark.timeout(400)
@pytest.mark.parametrize(
    ("page", "skip", "printed"),
    [
        ("README.md", ("make ", "transcribe", "models add"), '"status":"succeeded"'),
        ("docs/api.md", (), '"group":"nightly"'),
        ("docs/generation.md", ("--image", "tools"), "No watermark found"),
        ("docs/beam.md", (), "Paris"),
        ("docs/caching.md", (), "\n256 "),
        ("docs/compatibility.md", (), " "),
        ("docs/batches.md", (), "2 done"),
        (TABLE, (), "2 done"),
    ],
    ids=lambda value: value if ".md" in value else "",
)
def test_the_text_examples(text_cluster, tmp_path, page, skip, printed):
    (tmp_path / "requests.jsonl").write_text(*blocks("docs/batches.md", "jsonl"))
    (tmp_path / "lighthouse.json").write_text(*blocks(TABLE, "json"))
    (tmp_path / "reviews.csv").write_text(*blocks(TABLE, "csv"))
    (tmp_path / "essay.txt").write_text("The keeper lit the lamp at dusk, and the ships came home.")
    setup = "from stoker import Stoker; client = Stoker()"
    assert printed in run_examples(page, text_cluster, tmp_path, setup, skip)
    text_cluster.client.cancel_many(all=True)
