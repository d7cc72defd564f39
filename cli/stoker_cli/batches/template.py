"""A prompt with a `{column}` wherever a row's cell goes."""

import json
import re
from collections.abc import Mapping
from typing import Any

_FIELD = re.compile(r"\{\{|\}\}|\{([^{}]*)\}")


class Template:
    def __init__(self, text: str) -> None:
        self._text = text
        self.columns = list(dict.fromkeys(found[1] for found in _FIELD.finditer(text) if found[1] is not None))

    def fill(self, row: Mapping[str, Any]) -> str:
        """In one pass, so that a cell which looks like a field stays as it is."""
        return _FIELD.sub(lambda found: found[0][0] if found[1] is None else text_of(row.get(found[1])), self._text)


def text_of(cell: Any) -> str:
    if cell is None:
        return ""
    return json.dumps(cell, ensure_ascii=False, default=str) if isinstance(cell, bool | list | dict) else str(cell)
