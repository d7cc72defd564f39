"""What a parser makes of a stretch of output."""

from dataclasses import dataclass, field


@dataclass
class CallPiece:
    index: int
    name: str = ""
    """Only in a call's first piece, like `id`."""
    arguments: str = ""
    id: str | None = None


@dataclass
class Piece:
    text: str = ""
    reasoning: str = ""
    calls: list[CallPiece] = field(default_factory=list)
