"""What a type checker knows of the SDK, and that the types cost a running program nothing."""

import json
import re
import subprocess
import sys
import warnings
from pathlib import Path

import pytest

from stoker import Job
from stoker_schemas.base import Answer
from stoker_schemas.declarations import Kind
from stoker_schemas.inputs import JobInput
from stoker_schemas.kinds import KINDS
from stoker_schemas.whisper import WhisperResult
from tests.support import sdk_source

PROGRAM = Path(__file__).with_name("typed_program.py")
JOB = {"id": "job_1", "model": "m", "status": "succeeded", "input": {}, "created_at": "2026-01-01T00:00:00Z"}


def test_the_generated_files_are_current():
    for path, source in sdk_source.render().items():
        assert path.read_text() == source, f"{path.name} is stale. Run `make reference`."


@pytest.mark.slow
def test_mypy_knows_each_kinds_options_and_result(tmp_path):
    # As a user has it, with none of this project's settings. Skipping httpx and what it imports saves most of the time.
    (config := tmp_path / "mypy.ini").write_text(
        f"[mypy]\nstrict = True\nenable_error_code = deprecated\nfollow_imports = silent\n"
        f"mypy_path = {sdk_source.ROOT}/client, {sdk_source.ROOT}/schemas\n"
        "[mypy-httpx.*,rich.*]\nfollow_imports = skip\n"
    )
    command = [sys.executable, "-m", "mypy", "--config-file", config, "--output", "json", PROGRAM]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    said = {}
    for report in map(json.loads, done.stdout.splitlines()):
        revealed = re.fullmatch(r'Revealed type is "(.*)"', report["message"])
        remark = re.sub(r"\w+\.", "", revealed[1]) if revealed else f"[{report['code']}]"
        said.setdefault(report["line"], set()).add(remark)
    lines = enumerate(PROGRAM.read_text().splitlines(), 1)
    expected = {number: line.partition("  # ")[2] for number, line in lines if "  # " in line}
    assert {number: " ".join(sorted(remarks)) for number, remarks in said.items()} == expected, done


def test_importing_the_sdk_does_not_load_its_typed_dicts():
    program = "import sys, stoker; assert 'stoker.options' not in sys.modules; import stoker.options"
    subprocess.run([sys.executable, "-c", program], check=True)


def test_a_job_of_one_kind_is_a_job():
    job = Job[WhisperResult].model_validate(JOB | {"kind": "whisper", "result": {"text": "Hello"}})
    assert isinstance(job, Job)
    assert (type(job.result), job.text) == (WhisperResult, "Hello")


class FreeForm(Answer):
    pass


@pytest.mark.parametrize(
    ("result", "text"),
    [
        ({"outputs": [1, 2]}, ""),
        ({"outputs": {"a": 1}, "text": "words"}, "words"),
        ({"outputs": "abc", "text": ["not", "text"]}, ""),
        (None, ""),
    ],
)
def test_a_kind_that_is_registered_late_may_have_any_result(monkeypatch, result, text):
    monkeypatch.setitem(KINDS, "late", Kind(name="late", task="text", input=JobInput, result=FreeForm, example={}))
    with warnings.catch_warnings(action="error"):
        job = Job.model_validate(JOB | {"kind": "late", "result": result})
        assert job.model_dump()["result"] == json.loads(job.model_dump_json())["result"] == result
    assert isinstance(job.result, FreeForm) == (result is not None)
    assert job.text == text
