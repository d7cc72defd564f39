"""Recovers the tokens that llama.cpp's stream leaves out: those that end inside a character."""

from typing import Any

from stoker_schemas.errors import Code, Failure

_PRINTABLE = [*range(33, 127), *range(161, 173), *range(174, 256)]
# How a byte-level vocabulary writes each byte.
_LETTERS = {byte: chr(byte) for byte in _PRINTABLE} | {
    byte: chr(256 + place) for place, byte in enumerate(sorted(set(range(256)) - set(_PRINTABLE)))
}
_START_OF_A_CHARACTER = b"\xe2"
_LONGEST_TOKEN_BYTES = 64


def left_out(backend: Any, text: str, count: int, last: int | None) -> list[int]:
    """The `count` tokens that, followed by `last`, spell the text. Where several ways do, any one of them."""
    data = text.encode()
    # For each place in the text that so many tokens can reach, one way there.
    ways: dict[int, list[int]] = {0: []}
    for _ in range(count):
        ways = {
            end: [*way, token]
            for start, way in ways.items()
            for end in range(start + 1, min(len(data), start + _LONGEST_TOKEN_BYTES))
            if data[end] >> 6 == 0b10 and (token := _token_of(backend, data[start:end])) is not None
        }
    for end, way in ways.items():
        if _token_of(backend, data[end:]) == last:
            return way
    # The bytes never made a character, so the server has dropped or replaced them. These decode to U+FFFD.
    if (stand_in := _token_of(backend, _START_OF_A_CHARACTER)) is None:
        raise Failure(Code.RUNNER_FAILED, "llama.cpp left out tokens that cannot be recovered.")
    return [stand_in] * count


def _token_of(backend: Any, data: bytes) -> int | None:
    token: int | None = backend.token_to_id(f"<0x{data[0]:02X}>") if len(data) == 1 else None
    return backend.token_to_id("".join(map(_LETTERS.__getitem__, data))) if token is None else token
