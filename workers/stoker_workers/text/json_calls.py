"""Parses calls that are bare JSON objects, as Llama 3 writes them: `{"name": "tide", "parameters": {"hour": 6}}`.

When it streams, vLLM's parser for them drops any answer that starts with a brace and is no call.
"""

from collections.abc import Collection

import regex  # type: ignore[import-untyped]

from stoker_workers.text.pieces import CallPiece, Piece

# Models also put a call in a code block or a list.
_OPENING = regex.compile(
    r"""
    \s{0,8} (?: <\|python_tag\|> | ```\w{0,12} \s{0,8} )? (?: \[ \s{0,8} )?
    \{ \s* (?: "type": \s* "function", \s* )?
    "name": \s* "(?P<name>[\w.-]{1,128})", \s* "(?:parameters|arguments)": \s* \{
    """,
    regex.VERBOSE,
)
_CLOSING = regex.compile(r"\s* \}? [\s\];,]* (?: ```(?!\w) \s* )?", regex.VERBOSE)


class JsonCallParser:
    def __init__(self, tool_names: Collection[str]) -> None:
        self._tool_names = tool_names
        self._held = ""
        self._calls = 0
        self._read = self._read_text
        self._depth, self._in_string, self._escaped = 0, False, False

    def parse(self, text: str, finished: bool) -> Piece:
        self._held += text
        piece = Piece()
        while self._held and self._read(piece, finished):
            pass
        return piece

    # Each of these takes from the held text, and returns whether to read on.

    def _read_text(self, piece: Piece, finished: bool) -> bool:
        opening = _OPENING.search(self._held, partial=not finished)
        if opening is None or opening.partial:
            piece.text += self._take(opening.start() if opening else len(self._held))
            return False
        if opening["name"] not in self._tool_names:
            piece.text += self._take(opening.end() - 1)
            return True
        piece.text += self._take(opening.end() - 1)[: opening.start()]
        piece.calls.append(CallPiece(self._calls, name=opening["name"]))
        self._calls += 1
        self._read = self._read_arguments
        return True

    def _read_arguments(self, piece: Piece, finished: bool) -> bool:
        end = len(self._held)
        for at, character in enumerate(self._held):
            self._follow_nesting(character)
            if not self._depth:
                end, self._read = at + 1, self._read_closing
                break
        piece.calls.append(CallPiece(self._calls - 1, arguments=self._take(end)))
        return True

    def _read_closing(self, piece: Piece, finished: bool) -> bool:
        if _CLOSING.fullmatch(self._held, partial=True):
            return False
        self._take(_CLOSING.match(self._held).end())
        self._read = self._read_text
        return True

    def _follow_nesting(self, character: str) -> None:
        if self._escaped:
            self._escaped = False
        elif character == '"':
            self._in_string = not self._in_string
        elif self._in_string:
            self._escaped = character == "\\"
        elif character in "{}":
            self._depth += 1 if character == "{" else -1

    def _take(self, count: int) -> str:
        taken, self._held = self._held[:count], self._held[count:]
        return taken
