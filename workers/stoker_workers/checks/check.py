"""One check's outcome."""

from collections.abc import Iterable
from typing import NamedTuple

from stoker_schemas.config_loader import ConfigError


class Check(NamedTuple):
    name: str
    detail: str
    fix: str | None = None
    """What to do about it. None if it passed."""

    @property
    def ok(self) -> bool:
        return self.fix is None


def require(checks: Iterable[Check]) -> None:
    if failed := [f"{check.detail} {check.fix}" for check in checks if not check.ok]:
        raise ConfigError("\n".join(dict.fromkeys(failed)))
