"""The class that an operator extends."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable
from typing import Any

from stoker_workers.custom.context import Context


class CustomModel(ABC):
    """A worker makes one, with no arguments. Either method may be `async`."""

    settings: dict[str, Any]
    """The model's `engine` table. It is set before `load`."""

    def load(self) -> Awaitable[None] | None:
        """Called once, before the first job."""
        return None

    @abstractmethod
    def run(self, input: Any, context: Context) -> Any:
        """Do one job. Annotate `input` and the return value with Pydantic models, in which a `Path` is a file."""
