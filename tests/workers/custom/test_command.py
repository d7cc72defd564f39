"""`stoker run`, the docs' page, and the example under `stoker up`."""

import json
from pathlib import Path

import pytest
import typer

from stoker_cli.fields import typed_input
from stoker_workers.custom.schemas import input_schema
from tests.support.cluster import ROOT
from tests.support.command import start
from tests.support.examples import run_examples
from tests.support.up import Up
from tests.support.waiting import until
from tests.workers.custom.models import Input

HERE = Path(__file__)


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["text=007", "number=7", "maybe=null"], {"text": "007", "number": 7, "maybe": None}),
        (["text=7", "code=null", "data=[1]"], {"text": "7", "code": "null", "data": [1]}),
        (["text=@home", 'code="a=b"'], {"text": "@home", "code": '"a=b"'}),
        ([f"files=@{HERE}"], {"files": [HERE]}),
        ([f"files=@{HERE}", f"files=@{HERE}"], {"files": [HERE, HERE]}),
        ([f'cover={{"image": "@{HERE}"}}', "files=[]"], {"cover": {"image": HERE}, "files": []}),
        (['cover={"kind": "caption", "image": "a lamp"}'], {"cover": {"kind": "caption", "image": "a lamp"}}),
    ],
)
def test_values_are_typed_by_the_schema(arguments, expected):
    assert typed_input(arguments, input_schema(Input)) == expected


def test_values_are_guessed_with_no_schema():
    assert typed_input(["a=7", 'b="7"', f"c=@{HERE}", "d=x", "d=y"], None) == {
        "a": 7,
        "b": "7",
        "c": HERE,
        "d": ["x", "y"],
    }


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["text"], "Expected NAME=VALUE"),
        (["text=a", "text=b"], "text takes one value"),
        (["files=a.txt"], "files takes a file, as @PATH"),
        (["files=@nowhere"], "files: There is no file 'nowhere'"),
    ],
)
def test_a_bad_argument_is_named(arguments, words):
    with pytest.raises(typer.BadParameter, match=words):
        typed_input(arguments, input_schema(Input))


@pytest.fixture
def command(cluster, tmp_path):
    env = {"STOKER_API_KEY": cluster.settings.admin_key}
    return lambda *arguments: start(cluster.url, *arguments, env=env, cwd=tmp_path, text=True)


@pytest.mark.slow
def test_files_are_saved_and_none_is_replaced(command, tmp_path):
    (tmp_path / "a.txt").write_text("one")
    printed, logs = command("run", "probe", "files=@a.txt", "files=@a.txt", "text=7", "-o", ".").communicate()
    assert logs == "echoing\n"
    assert (json.loads(printed)["copies"], json.loads(printed)["either"]) == (["a-2.txt", "a-3.txt"], "7")
    assert [(tmp_path / name).read_text() for name in ("a.txt", "a-2.txt")] == ["one", "ONE"]


@pytest.mark.slow
def test_logs_show_while_the_job_runs(command, tmp_path):
    with command("run", "probe", "do=count", f"text={tmp_path / 'go'}") as running:
        first = running.stderr.readline()
        (tmp_path / "go").touch()
        assert first.startswith("from 0")
        assert json.loads(running.stdout.read())["data"] == 0


@pytest.mark.slow
def test_detach_watch_and_json(command):
    failing = command("run", "probe", "do=raise", "--json")
    job_id = command("run", "probe", "number=2", "--detach").communicate()[0].strip()
    printed, logs = command("watch", job_id).communicate()
    assert (json.loads(printed)["seen"]["number"], logs.endswith("echoing\n")) == (2, True)
    assert (json.loads(failing.communicate()[0])["logs"], failing.returncode) == ("about to fail\n", 1)


@pytest.mark.slow
def test_the_docs_examples(cluster, tmp_path):
    (tmp_path / "notes.txt").write_text("ahoy")
    (tmp_path / ".curlrc").write_text(f'header = "Authorization: Bearer {cluster.settings.admin_key}"')
    setup = "from pathlib import Path; from stoker import Stoker; client = Stoker()"
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CURL_HOME", str(tmp_path))
        printed = run_examples("docs/custom.md", cluster, tmp_path, setup, skip=["class Shout"])
    assert (tmp_path / "results/loud.txt").read_text() == "AHOY!!!"
    assert "b'AHOY!!'" in printed


@pytest.mark.slow
def test_the_example_under_stoker_up(servers, tmp_path):
    """Its config is not in the working folder, and its module is found beside it."""
    up = Up(tmp_path, "", env={"STOKER_CONFIG": str(ROOT / "examples/custom/stoker.toml")}, servers=servers)
    (tmp_path / "log.txt").write_text("The lamp, the LAMP and a ship's bell.\n" * 10_000 + "Rare")
    with up.running() as client:
        until(lambda: client.models()[0].input_schema, 60)
        job = client.run("custom", {"notes": tmp_path / "log.txt", "at_least": 2})
        assert (job.result.words, job.result.commonest) == (50_001, ["lamp", "and", "ship's", "bell"])
        assert client.download(job.result.report["file_id"]).split()[:2] == [b"word,count", b"lamp,20000"]
        assert job.progress.done == job.progress.total == 380_004
