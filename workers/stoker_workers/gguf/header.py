"""Reads a GGUF file's metadata. The `gguf` package takes seconds over a vocabulary, which is longer than a load."""

import struct
from pathlib import Path
from typing import Any, BinaryIO

from stoker_schemas.codec import Json
from stoker_schemas.config_loader import ConfigError

_STRING, _ARRAY = 8, 9
_NUMBERS = {0: "B", 1: "b", 2: "H", 3: "h", 4: "I", 5: "i", 6: "f", 7: "?", 10: "Q", 11: "q", 12: "d"}
_MAX_LENGTH = 2**26


def read_header(path: Path) -> Json:
    """Raises `ConfigError`. The architecture's own keys, such as `llama.block_count`, lose that prefix."""
    try:
        with path.open("rb") as file:
            if file.read(4) != b"GGUF":
                raise ConfigError(f"{path} is not a GGUF file.")
            _version, _tensors, count = struct.unpack("<IQQ", file.read(20))
            fields = {_read(file, _STRING): _read(file, _read(file, 4)) for _ in range(count)}
    except OSError as error:
        raise ConfigError(f"Cannot read {path}: {error.strerror}.") from None
    except (struct.error, KeyError, ValueError):
        raise ConfigError(f"{path} is cut off or damaged.") from None
    prefix = f"{fields.get('general.architecture')}."
    return {key.removeprefix(prefix): value for key, value in fields.items()}


def _read(file: BinaryIO, kind: int) -> Any:
    if kind == _STRING:
        return file.read(_length(file)).decode(errors="replace")
    if kind != _ARRAY:
        return _numbers(file, kind, 1)[0]
    inner, count = _read(file, 4), _length(file)
    return _numbers(file, inner, count) if inner in _NUMBERS else [_read(file, inner) for _ in range(count)]


def _length(file: BinaryIO) -> int:
    length: int = struct.unpack("<Q", file.read(8))[0]
    if length > _MAX_LENGTH:
        raise ValueError(length)
    return length


def _numbers(file: BinaryIO, kind: int, count: int) -> list[Any]:
    layout = struct.Struct(f"<{count}{_NUMBERS[kind]}")
    return list(layout.unpack(file.read(layout.size)))
