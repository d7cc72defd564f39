"""Parses the output of gpt-oss: a series of messages, each with a header that names its channel and any recipient.

vLLM's parser for this format downloads a vocabulary of its own on first use, which a closed host cannot do.
"""

import re
from collections.abc import Collection

from stoker_schemas.codec import Json
from stoker_workers.text.pieces import CallPiece, Piece

START, _CHANNEL, _MESSAGE, _END = "<|start|>", "<|channel|>", "<|message|>", "<|end|>"
_BODY_ENDINGS = (_END, "<|return|>", "<|call|>", "<|endoftext|>", START, _CHANNEL)
_BODY_ENDING = re.compile("|".join(map(re.escape, _BODY_ENDINGS)))
_PARTIAL_MARKER = re.compile(r"<(\|[a-z]{0,9}\|?)?\Z")
_RECIPIENT = re.compile(r"\bto=([\w.-]+)")


class HarmonyParser:
    def __init__(self, tool_names: Collection[str], open_message: str) -> None:
        """`open_message` is the prompt from its last `START` on. Calls stay text if there are no `tool_names`."""
        self._tool_names = tool_names
        self._held = ""
        self._calls = 0
        self._kinds_seen: set[str] = set()
        self._kind: str | None = None
        """Of the message whose body is being read: text, reasoning or call. None in a header."""
        header, in_body, _ = open_message.partition(_MESSAGE)
        if in_body:
            self._open(header, Piece())

    def parse(self, text: str, finished: bool) -> Piece:
        self._held += text
        piece = Piece()
        while self._read_body(piece, finished) if self._kind else self._read_header(piece):
            pass
        if finished and not self._kinds_seen and _CHANNEL not in self._held and not _RECIPIENT.search(self._held):
            # The model wrote no header at all.
            piece.text += _BODY_ENDING.sub("", self._held)
        return piece

    def _read_header(self, piece: Piece) -> bool:
        header, complete, rest = self._held.partition(_MESSAGE)
        if complete:
            self._held = rest
            self._open(header, piece)
        return bool(complete)

    def _open(self, header: str, piece: Piece) -> None:
        recipient = found[1] if (found := _RECIPIENT.search(header)) else ""
        name = recipient.removeprefix("functions.")
        is_function = name != recipient or name in self._tool_names
        if is_function and self._tool_names:
            self._kind = "call"
            piece.calls.append(CallPiece(self._calls, name=name))
            self._calls += 1
        else:
            self._kind = "reasoning" if f"{_CHANNEL}analysis" in header and not is_function else "text"
            if self._kind in self._kinds_seen:
                self._add("\n", piece)
        self._kinds_seen.add(self._kind)

    def _read_body(self, piece: Piece, finished: bool) -> bool:
        ending = _BODY_ENDING.search(self._held)
        stop = ending or (None if finished else _PARTIAL_MARKER.search(self._held))
        end = stop.start() if stop else len(self._held)
        self._add(self._held[:end], piece)
        self._held = self._held[end:]
        if ending:
            self._kind = None
        return bool(ending)

    def _add(self, text: str, piece: Piece) -> None:
        if self._kind == "reasoning":
            piece.reasoning += text
        elif self._kind == "text":
            piece.text += text
        elif text:
            piece.calls.append(CallPiece(self._calls - 1, arguments=text))


def is_in_body(open_message: str) -> bool:
    return _MESSAGE in open_message


def framed(answer: Json) -> Json:
    """The structure of a whole output whose final message has the structure `answer`."""
    analysis = {
        "type": "tag",
        "begin": f"{_CHANNEL}analysis{_MESSAGE}",
        "content": {"type": "any_text"},
        "end": _END,
    }
    reasoning = {"type": "sequence", "elements": [analysis, {"type": "const_string", "value": f"{START}assistant"}]}
    header = {"type": "const_string", "value": f"{_CHANNEL}final{_MESSAGE}"}
    return {"type": "sequence", "elements": [{"type": "optional", "content": reasoning}, header, answer]}
