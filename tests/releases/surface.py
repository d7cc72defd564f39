"""Prints everything that a program may rely on, a line each, for whichever Stoker is imported."""

import importlib
import inspect
import pkgutil

import typer.main
from pydantic import BaseModel

import stoker
import stoker_schemas
from stoker_api.app import create_app
from stoker_cli.main import app
from stoker_schemas.config import Settings
from stoker_schemas.errors import Code
from stoker_workers import runner


def imports():
    packages = (stoker, stoker_schemas)
    names = [module.name for one in packages for module in pkgutil.iter_modules(one.__path__, f"{one.__name__}.")]
    for module in [stoker, runner, *map(importlib.import_module, names)]:
        for name, value in inspect.getmembers(module):
            if name.startswith("_"):
                continue
            defined_here = getattr(value, "__module__", module.__name__) == module.__name__ and not inspect.ismodule(
                value
            )
            # What a module imports is no promise, but it may be how a later release keeps one.
            promised = defined_here or name in getattr(module, "__all__", ())
            yield f"{'' if promised else '(imported) '}{module.__name__}.{name}"


def signatures():
    classes = [getattr(stoker, name) for name in stoker.__all__] + [runner.Runner, runner.Setup, runner.Work]
    for kind in filter(inspect.isclass, classes):
        if issubclass(kind, BaseModel):
            yield from (f"{kind.__name__}.{field}" for field in kind.model_fields)
        for name, member in inspect.getmembers(kind):
            if (name.startswith("_") and name != "__init__") or (hasattr(BaseModel, name) and name != "__init__"):
                continue
            yield f"{kind.__name__}.{name}"
            if inspect.isfunction(member):
                yield from _parameters(f"{kind.__name__}.{name}", member)


def _parameters(name, function):
    yield f"{name} async={inspect.iscoroutinefunction(function)} generator={inspect.isasyncgenfunction(function)}"
    for position, parameter in enumerate(inspect.signature(function).parameters.values()):
        place = position if parameter.kind is parameter.POSITIONAL_OR_KEYWORD else parameter.kind.name
        default = "" if parameter.default is parameter.empty else f" = {parameter.default!r}"
        yield f"{name}({place}: {parameter.name}{default})"


def flags(command, path):
    yield path
    # Nobody types an argument's name.
    arguments = [parameter for parameter in command.params if parameter.param_type_name == "argument"]
    yield from (f"{path} argument {number}" for number in range(len(arguments)))
    for option in (parameter for parameter in command.params if parameter not in arguments):
        yield from (f"{path} {spelling}" for spelling in (*option.opts, *option.secondary_opts))
    for name, child in getattr(command, "commands", {}).items():
        yield from flags(child, f"{path} {name}")


def fields(schemas, prefix):
    for name, schema in schemas.items():
        yield from (f"{prefix} {name}.{field}" for field in schema.get("properties", ()))


def routes():
    described = create_app(Settings()).openapi()
    for path, operations in described["paths"].items():
        for method, operation in operations.items():
            yield f"{method} {path}"
            yield from (f"{method} {path} {parameter['name']}" for parameter in operation.get("parameters", ()))
    yield from fields(described["components"]["schemas"], "body")


if __name__ == "__main__":
    settings = Settings.model_json_schema()
    for part in (
        imports(),
        signatures(),
        flags(typer.main.get_command(app), "stoker"),
        routes(),
        fields({"Settings": settings} | settings["$defs"], "setting"),
        (f"error {code} {code.status}" for code in Code),
    ):
        print(*part, sep="\n")
