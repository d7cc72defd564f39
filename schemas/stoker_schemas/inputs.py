"""What every kind's input can do."""

from collections.abc import Sequence
from typing import Self

from stoker_schemas.base import Request
from stoker_schemas.codec import Json
from stoker_schemas.facts import ModelLimits


class JobInput(Request):
    @classmethod
    def from_stored(cls, stored: Json) -> Self:
        """For a retry. Options of a newer release go along unread."""
        return cls.model_validate({name: value for name, value in stored.items() if name in cls.model_fields})

    def stored(self) -> Json:
        """The input as it is stored: what was given, and whatever must be drawn once, such as a seed."""
        return self.model_dump(exclude_unset=True)

    def files(self) -> dict[str, str]:
        """The id of each file that the job reads, by the name of the option that holds it."""
        return {}

    def place_of_file(self, option: str) -> Sequence[str | int]:
        """Where one of `files` is in the stored input."""
        return [int(step) if step.isdigit() else step for step in option.split(".")]

    def possible_files(self) -> list[str]:
        """Ids that the job may turn out to read. Those that are the tenant's files are kept for it."""
        return []

    def inline_files(self) -> dict[str, tuple[bytes, str]]:
        """Content that came inside the request, with its media type, by option. It belongs in the file store."""
        return {}

    def use_file(self, option: str, file_id: str) -> None:
        """One of `inline_files` has been stored, and the option should name it instead."""

    def cost(self, file_bytes: int) -> float:
        """A guess at the work, in any unit that the kinds of one task share. Tenants take turns by it."""
        return 1

    def prefix_hashes(self, tenant: str, model: str) -> list[int]:
        """Jobs whose lists start alike are cheaper one after another on the same worker."""
        return []

    def result_size(self) -> int:
        """A guess at how large the result is, in ordinary text results. A batch reads fewer large ones at once."""
        return 1

    def check(self, limits: ModelLimits) -> None:
        """Raise `Failure` if the model cannot take this input."""

    def prompt_texts(self) -> list[str]:
        """Texts that have to fit the model's context together."""
        return []

    def check_length(self, prompt_tokens: int, limits: ModelLimits) -> None:
        """Raise `Failure` if a prompt of at least this many tokens cannot run."""
