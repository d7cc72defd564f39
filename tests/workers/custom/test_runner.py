"""What needs no service: a class that cannot be served says why, and code that never stops ends its worker."""

import asyncio
import sys
from pathlib import Path
from unittest import mock

import pytest
from pydantic import BaseModel, DirectoryPath, ValidationError

from stoker_schemas.config_loader import ConfigError
from stoker_schemas.custom import CustomInput
from stoker_schemas.errors import Failure
from stoker_schemas.input_schema import InputSchema
from stoker_schemas.model_config import ModelConfig
from stoker_workers.custom import Context, CustomModel
from stoker_workers.custom.inputs import safe_name
from stoker_workers.custom.runner import CustomRunner
from stoker_workers.custom.schemas import input_schema
from stoker_workers.runner import EngineDead, Setup

MODULE = "tests.workers.custom.test_runner"


class Nothing(BaseModel):
    pass


class Folder(BaseModel):
    folder: DirectoryPath


class Keyed(BaseModel):
    weights: dict[Path, int]


class Tree(BaseModel):
    leaf: Path | None = None
    branches: dict[str, "Tree"] = {}


class NoRun(CustomModel):
    pass


class NoContext(CustomModel):
    def run(self, input: Nothing) -> Nothing: ...


class Untyped(CustomModel):
    def run(self, input, context) -> Nothing: ...


class ReturnsText(CustomModel):
    def run(self, input: Nothing, context) -> str: ...


class Yields(CustomModel):
    def run(self, input: Nothing, context) -> Nothing:
        yield


class TakesFolder(CustomModel):
    def run(self, input: Folder, context) -> Nothing: ...


class TakesKeys(CustomModel):
    def run(self, input: Keyed, context) -> Nothing: ...


@pytest.fixture
def runner_of(monkeypatch, tmp_path):
    monkeypatch.setattr(sys, "path", sys.path[:])
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    return lambda source, **config: CustomRunner(Setup("m", ModelConfig(task="custom", source=source, **config), print))


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ("nowhere.inner:Model", "There is no module 'nowhere.inner' in"),
        (f"{MODULE}:Untypd", "has no class 'Untypd'. Did you mean 'Untyped'"),
        (f"{MODULE}:Nothing", "is not a subclass of stoker_workers.custom.CustomModel"),
        (f"{MODULE}:NoRun", "NoRun.run is missing"),
        (f"{MODULE}:NoContext", "must take an input and a context"),
        (f"{MODULE}:Untyped", "The input of Untyped.run must be annotated.*got no annotation"),
        (f"{MODULE}:ReturnsText", "The return value of ReturnsText.run must be annotated.*got str"),
        (f"{MODULE}:Yields", "and not yield"),
        (f"{MODULE}:TakesFolder", "folder: A folder cannot be sent"),
        (f"{MODULE}:TakesKeys", "A file cannot be a key"),
    ],
)
async def test_a_class_that_cannot_be_served_says_why(runner_of, source, words):
    with pytest.raises(ConfigError, match=words):
        await runner_of(source).load()


def test_the_source_must_name_a_class():
    with pytest.raises(ValidationError, match="as `module:Class`"):
        ModelConfig(task="custom", source="house.py")


async def test_stopped_code_that_never_returns_ends_the_worker(runner_of, tmp_path):
    runner = runner_of("tests.workers.custom.models:Probe", stall_seconds=0.05)
    await runner.load()
    input = CustomInput(do="block", text=str(tmp_path / "go"))
    work = mock.Mock(id="attempt", input=input, checkpoint=None, job_fields={})

    async def watch():
        while True:
            runner.check()
            if any("logs" in call.args[0] for call in work.report.call_args_list):
                job.cancel()
            await asyncio.sleep(0.01)

    job = asyncio.create_task(runner.run(work))
    try:
        with pytest.raises(EngineDead, match=r"after it was stopped \(stall_seconds\)"):
            await asyncio.wait_for(watch(), 30)
        assert job.cancelled()
    finally:
        (tmp_path / "go").touch()


def test_files_are_found_in_a_model_that_holds_itself():
    schema, file_id = InputSchema(input_schema(Tree)), "file_" + "0" * 28
    assert schema.check({"branches": {"a": {"leaf": file_id}}}).files == {("branches", "a", "leaf"): file_id}
    with pytest.raises(Failure, match=r"input\.branches\.a\.lef: Unknown field"):
        schema.check({"branches": {"a": {"lef": file_id}}})


@pytest.mark.parametrize(
    ("uploaded", "local"), [("/a/b.txt", "b.txt"), ("..", "file"), ("é" * 200 + ".txt", "é" * 125 + ".txt")]
)
def test_an_uploads_name_stays_in_its_folder(uploaded, local):
    assert safe_name(uploaded) == local


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda context: context.save_checkpoint({1, 2}), "must be JSON"),
        (lambda context: context.save_checkpoint("x" * 2**20), "at most 1048576 bytes"),
        (lambda context: context.progress("half", 1), "done must be a finite number"),
        (lambda context: context.progress(1, float("nan")), "total must be a finite number"),
    ],
)
def test_a_bad_report_raises_where_it_is_made(tmp_path, call, words):
    with pytest.raises(ValueError, match=words):
        call(Context(mock.Mock(closed=False), tmp_path, None))
