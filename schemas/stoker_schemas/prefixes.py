"""Hashes of a prompt's prefixes. Jobs whose hashes start alike can share that much of an engine's cache."""

import hashlib
import math
from collections.abc import Iterable

# About 64 tokens. Less is not worth changing the order for.
LEAST_BYTES = 256
MOST_BYTES = 2**18
# The system message and the first turn, whose ends tell one conversation from another.
_PIECES_WITH_OWN_HASH = 2


def prefix_hashes(salt: str, pieces: Iterable[bytes]) -> list[int]:
    """Each covers up to 1.4 times the bytes of the last, and depends on nothing that comes later."""
    state, hashes = hashlib.blake2b(salt.encode(), digest_size=7), []
    read, next_cut = 0, LEAST_BYTES
    for number, piece in enumerate(pieces, 1):
        while read + len(piece) >= next_cut:
            state.update(piece[: next_cut - read])
            hashes.append(int.from_bytes(state.digest()))
            piece, read, next_cut = piece[next_cut - read :], next_cut, int(next_cut * math.sqrt(2))
            if next_cut > MOST_BYTES:
                return hashes
        state.update(piece)
        read += len(piece)
        if piece and number <= _PIECES_WITH_OWN_HASH and read > LEAST_BYTES:
            hashes.append(int.from_bytes(state.digest()))
    return hashes
