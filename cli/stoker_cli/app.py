"""Typer, with flags that several commands can share."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, TypeVar

import typer
from typer.core import TyperCommand, TyperGroup

Function = TypeVar("Function", bound=Callable[..., Any])


class Flags:
    """A dataclass whose fields are options. A command takes them all with one parameter of its type."""

    @classmethod
    def parameters(cls) -> list[inspect.Parameter]:
        """A subclass's own come first, so that the help ends with the most general ones."""
        fields = inspect.signature(cls).parameters
        return [fields[name] for base in cls.__mro__ for name in inspect.get_annotations(base)]


class App(typer.Typer):
    def __init__(self, **settings: Any) -> None:
        super().__init__(cls=_Group, **settings)

    def command(self, name: str | None = None, **settings: Any) -> Callable[[Function], Function]:
        register = super().command(name, cls=_Command, **settings)

        def decorate(function: Function) -> Function:
            register(_with_flags_spelt_out(function))
            return function

        return decorate

    def default(self, function: Function) -> Function:
        """What the group does when it is given no command. The function's first parameter is the context."""
        self.callback(invoke_without_command=True)(_with_flags_spelt_out(function))
        return function


def _with_flags_spelt_out(function: Callable[..., Any]) -> Callable[..., Any]:
    """Typer reads options from a signature, so give it one with a parameter for each shared flag."""
    shared: dict[str, type[Flags]] = {}
    parameters = []
    for parameter in inspect.signature(function).parameters.values():
        if inspect.isclass(parameter.annotation) and issubclass(parameter.annotation, Flags):
            shared[parameter.name] = parameter.annotation
            parameters += parameter.annotation.parameters()
        else:
            parameters.append(parameter)

    @functools.wraps(function)
    def command(**values: Any) -> Any:
        for name, flags in shared.items():
            values[name] = flags(**{flag.name: values.pop(flag.name) for flag in flags.parameters()})
        return function(**values)

    by_keyword = [parameter.replace(kind=inspect.Parameter.KEYWORD_ONLY) for parameter in parameters]
    command.__signature__ = inspect.Signature(by_keyword)  # type: ignore[attr-defined]
    return command


def _without_bool(parameters: list[Any]) -> list[Any]:
    """Typer's help shows `<bool>` after a flag that takes no value, as if it took one."""
    for parameter in parameters:
        if getattr(parameter, "is_flag", False):
            parameter.metavar = ""
    return parameters


class _Command(TyperCommand):
    def get_params(self, ctx: Any) -> list[Any]:
        return _without_bool(super().get_params(ctx))


class _Group(TyperGroup):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """In `stoker models --url URL remove NAME`, the flag is meant for `remove`."""
        words = list(args)
        of_command = super().parse_args(ctx, args)
        if self.invoke_without_command:
            ctx.args = words[: -len(of_command) - 1] + of_command
        return list(ctx.args)

    def get_params(self, ctx: Any) -> list[Any]:
        return _without_bool(super().get_params(ctx))
