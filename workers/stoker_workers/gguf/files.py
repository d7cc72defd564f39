"""Finds the files that a GGUF source names: a path, `owner/repo/file.gguf` or `owner/repo:QUANT`."""

import glob
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from stoker_schemas.config_loader import ConfigError
from stoker_schemas.model_config import ModelConfig
from stoker_workers import weights
from stoker_workers.memory.checkpoint import Checkpoint

_PART = re.compile(r"(?i)-\d{5}-of-\d{5}(?=\.gguf$)")


class GgufFile(NamedTuple):
    path: Path
    """Of a model in several parts, the first."""
    revision: str


def fetch(source: str, revision: str | None, say: Callable[[str], None]) -> GgufFile:
    """Blocks, and downloads it if need be."""
    checkpoint, names = locate(source, revision)
    if (folder := Path(checkpoint.source)).is_absolute():
        return GgufFile(folder / names[0], weights.fingerprint(folder, [folder / name for name in names]))
    repository = ModelConfig(source=checkpoint.source, revision=revision)
    folder = weights.download(repository, list(map(glob.escape, names)), (), say)
    # One commit holds every quantization, and a job must not go on in another.
    return GgufFile(folder / names[0], f"{folder.name}:{Path(names[0]).stem}")


def locate(source: str, revision: str | None) -> tuple[Checkpoint, list[str]]:
    """Its folder or repository, and the names of its parts there."""
    if (path := Path(source)).is_absolute():
        if not path.is_file():
            raise ConfigError(f"There is no file {source}.")
        return (folder := Checkpoint(str(path.parent))), _parts(path.name, folder.files)
    if not (found := re.fullmatch(r"([^/]+/[^/:]+)([/:])(.+)", source)):
        raise ConfigError(f"{source} is neither a file, nor `owner/repo:QUANT`, nor `owner/repo/file.gguf`.")
    checkpoint = Checkpoint(found[1], revision)
    return checkpoint, choose(checkpoint.files, found[3], source)


def choose(files: Sequence[str], wanted: str, source: str) -> list[str]:
    """`wanted` is a file's name or a quantization's."""
    # An `mmproj` file holds only a model's image encoder.
    models = sorted(name for name in files if name.lower().endswith(".gguf") and "mmproj" not in name.lower())
    ending = re.compile(rf"(?i)(^|[-._/]){re.escape(wanted)}\.gguf$")
    matches = [name for name in models if name == wanted or ending.search(_PART.sub("", name))]
    if not matches:
        has = ", ".join(dict.fromkeys(_PART.sub("", name) for name in models)) or "no GGUF file"
        raise ConfigError(f"{source} matches no file. The repository has {has}.")
    return _parts(min(matches, key=len), models)


def _parts(name: str, files: Sequence[str]) -> list[str]:
    if not _PART.search(name):
        return [name]
    return sorted(other for other in files if _PART.search(other) and _PART.sub("", other) == _PART.sub("", name))
