"""Finds the operator's class, and reads its input and output types from `run`."""

import hashlib
import importlib
import inspect
import sys
import typing
from pathlib import Path
from typing import NamedTuple

from pydantic import BaseModel, RootModel

from stoker_schemas.base import suggestion
from stoker_schemas.config_loader import ConfigError
from stoker_schemas.model_config import ModelConfig
from stoker_workers.custom.model import CustomModel

_SIGNATURE = "Write it as `def run(self, input: Input, context: Context) -> Output`."


class Signature(NamedTuple):
    input: type[BaseModel]
    output: type[BaseModel]


def find_class(config: ModelConfig) -> type[CustomModel]:
    module_name, name = config.source.split(":")
    folders = list(dict.fromkeys(str(folder) for folder in (config.folder, Path.cwd()) if folder))
    sys.path[:0] = folders
    try:
        module = importlib.import_module(module_name)
    except ModuleNotFoundError as error:
        # Otherwise the module is there, and one of its own imports is missing.
        if not f"{module_name}.".startswith(f"{error.name}."):
            raise
        raise ConfigError(f"There is no module {module_name!r} in {' or '.join(folders)}, or installed.") from None
    if (found := getattr(module, name, None)) is None:
        where = getattr(module, "__file__", None) or module_name
        raise ConfigError(f"{where} has no class {name!r}.{suggestion(name, vars(module))}")
    if not (isinstance(found, type) and issubclass(found, CustomModel)):
        raise ConfigError(f"{config.source} is not a subclass of stoker_workers.custom.CustomModel.")
    return found


def signature_of(model: type[CustomModel]) -> Signature:
    run = f"{model.__name__}.run"
    if model.run is CustomModel.run:
        raise ConfigError(f"{run} is missing. {_SIGNATURE}")
    if inspect.isgeneratorfunction(model.run) or inspect.isasyncgenfunction(model.run):
        raise ConfigError(f"{run} must return its output, and not yield. Report with `context.progress` or `log`.")
    try:
        arguments = inspect.signature(model.run).bind("self", "input", "context").arguments
    except TypeError:
        raise ConfigError(f"{run} must take an input and a context. {_SIGNATURE}") from None
    try:
        hints = typing.get_type_hints(model.run, localns=dict(vars(model)))
    except NameError as error:
        raise ConfigError(f"The annotations of {run} cannot be read: {error}.") from None
    input_name = next((name for name, value in arguments.items() if value == "input"), "")
    return Signature(
        input=_fields_model(f"The input of {run}", hints.get(input_name)),
        output=_fields_model(f"The return value of {run}", hints.get("return")),
    )


def revision_of(model: type[CustomModel]) -> str:
    """It changes with the class's file, so that no job goes on from a checkpoint that other code wrote."""
    file = getattr(sys.modules[model.__module__], "__file__", None)
    content = Path(file).read_bytes() if file and Path(file).is_file() else b""
    return hashlib.sha256(content).hexdigest()[:12]


def _fields_model(what: str, hint: object) -> type[BaseModel]:
    if isinstance(hint, type) and issubclass(hint, BaseModel) and not issubclass(hint, RootModel):
        return hint
    found = "no annotation" if hint is None else inspect.formatannotation(hint)
    raise ConfigError(f"{what} must be annotated with a Pydantic model that has fields (got {found}). {_SIGNATURE}")
