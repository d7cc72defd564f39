"""Results go to stdout and everything else to stderr, so that a command can be piped."""

import json
import re
import sys

from pydantic import BaseModel
from rich.console import Console
from rich.table import Column, Table

from stoker_schemas.codec import well_formed

STATUS_COLOURS = {"running": "cyan", "succeeded": "green", "failed": "red", "cancelled": "yellow", "expired": "yellow"}
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")

# In a pipe, each row of a table stays on one line.
out = Console(markup=False, highlight=False, emoji=False, width=None if sys.stdout.isatty() else 1000)
notes = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)


def plain(text: str) -> str:
    """Text that a terminal shows and does not obey."""
    return _CONTROL.sub("\ufffd", well_formed(text).replace("\r\n", "\n"))


def table(first: str, *more: str) -> Table:
    """The first column holds ids, which are never cut short."""
    return Table(Column(first, no_wrap=True), *more, box=None, pad_edge=False)


def write(text: str) -> None:
    sys.stdout.write(plain(text) if sys.stdout.isatty() else well_formed(text))
    sys.stdout.flush()


def write_json(value: BaseModel, indent: int | None = None) -> None:
    # Pydantic's own JSON mode cannot carry lone surrogates.
    print(json.dumps(value.model_dump(), indent=indent, default=lambda moment: moment.isoformat()), flush=True)
