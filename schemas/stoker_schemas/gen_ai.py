"""A job in the terms of OpenTelemetry's `gen_ai.*` conventions. No user's text is among them."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeGuard

from stoker_schemas.codec import Json

Attributes = dict[str, str | int | float | list[str]]

# A runner may report anything as a reason, so only these are passed on.
_FINISH_REASONS = ("stop", "length", "eos", "tool_call", "cancelled")


@dataclass(frozen=True)
class GenAI:
    """What a kind's spans say of its jobs."""

    operation: str | Callable[[Json], str]
    """`gen_ai.operation.name`, or a function that gives it for an input."""
    output_type: str | None = None
    options: Mapping[str, str] = field(default_factory=dict)
    """For each option that holds a number, its attribute under `gen_ai.request`."""

    def of_input(self, job_input: Json) -> Attributes:
        operation = self.operation if isinstance(self.operation, str) else self.operation(job_input)
        attributes: Attributes = {"gen_ai.operation.name": operation}
        if self.output_type:
            attributes["gen_ai.output.type"] = self.output_type
        for option, name in self.options.items():
            if _is_number(value := job_input.get(option)):
                attributes[f"gen_ai.request.{name}"] = value
        return attributes


def finish_reasons(result: Json | None) -> list[str]:
    outputs = (result or {}).get("outputs")
    reasons = [one.get("finish_reason") for one in outputs if isinstance(one, dict)] if type(outputs) is list else []
    return [reason if reason in _FINISH_REASONS else "other" for reason in reasons if reason]


def text_operation(job_input: Json) -> str:
    return "chat" if job_input.get("messages") else "text_completion"


def _is_number(value: Any) -> TypeGuard[int | float]:
    # OTLP has no integer beyond 64 signed bits, and a seed may be one.
    return type(value) in (int, float) and abs(value) < 2**63
