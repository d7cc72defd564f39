"""Finds a model's files, downloading them if need be."""

import contextlib
import glob
import hashlib
import io
import os
import re
import threading
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

from huggingface_hub import snapshot_download
from tqdm import tqdm

from stoker_schemas.config_loader import ConfigError
from stoker_schemas.model_config import ModelConfig
from stoker_workers.hub import cached_listing, explaining_hub_errors

SMALL_FILES = ("*.json", "*.txt", "*.model", "*.spm", "*.jinja", "*.tiktoken", "*.py")
_SAMPLE_BYTES = 2**20
_SHARD = re.compile(r"-\d+-of-\d+")
_TRAINING_STATE = ("training_args", "optimizer", "scheduler", "scaler", "rng_state")


class Weights(NamedTuple):
    folder: Path
    revision: str


def weight_files(names: Iterable[str]) -> list[str]:
    """Of one folder's file names, the weights that are loaded. Many repositories hold them several times over."""
    names = sorted(name for name in names if not name.startswith((".", *_TRAINING_STATE)))
    files = [name for name in names if name.endswith(".safetensors")]
    if not files:
        files = [name for name in names if name.endswith(".bin")]
        files = [name for name in files if name.startswith("pytorch_model")] or files
    # Shards that come with only Mistral's tokenizer are a by-product, and lack the files that transformers needs.
    mistral_first = {"params.json", "tekken.json"} <= set(names) and "tokenizer.json" not in names
    if mistral_first and any(map(is_mistral_format, files)):
        files = list(filter(is_mistral_format, files))
    elif any(name.startswith(("model", "pytorch_model")) for name in files):
        files = [name for name in files if not is_mistral_format(name) and not name.startswith("adapter_model")]
    # Files are of one set if their names differ only in the shard number. A variant adds a part, as in model.fp32.
    sets: dict[str, list[str]] = defaultdict(list)
    for name in files:
        sets[_SHARD.sub("", name).replace(".safetensors", "").removesuffix(".bin")].append(name)
    chosen: dict[str, list[str]] = {}
    for stem in sorted(sets):
        shards = [name for name in sets[stem] if _SHARD.search(name)]
        base, _, variant = stem.partition(".")
        chosen.setdefault(base if re.fullmatch(r"[a-z]\w*", variant) else stem, shards or sets[stem])
    return sorted(name for files in chosen.values() for name in files)


def is_mistral_format(name: str) -> bool:
    return fnmatchcase(name, "consolidated*.safetensors")


def asks_for_mistral_format(config: ModelConfig) -> bool:
    return "mistral" in (config.engine.get("load_format"), config.engine.get("config_format"))


def fetch(config: ModelConfig, say: Callable[[str], None], ignore: Sequence[str] = ("*/*",)) -> Weights:
    """Blocks. Takes the small files and one set of weights, and leaves out what `ignore` matches."""
    source = config.source
    if (folder := Path(source)).is_absolute():
        if not folder.is_dir():
            raise ConfigError(f"There is no folder {source}.")
        return Weights(folder, fingerprint(folder, folder.rglob("*")))
    folder = download(config, list(SMALL_FILES), ignore, say)
    names_by_folder: dict[PurePosixPath, list[str]] = defaultdict(list)
    for path in _repository_files(source, folder):
        if not any(fnmatchcase(str(path), pattern) for pattern in ignore):
            names_by_folder[path.parent].append(path.name)
    wanted = [str(parent / name) for parent, names in names_by_folder.items() for name in weight_files(names)]
    if asks_for_mistral_format(config):
        wanted = list(filter(is_mistral_format, names_by_folder[PurePosixPath()]))
    if wanted:
        # So that the weights come from the same commit, even if the branch moves meanwhile.
        pinned = config.model_copy(update={"revision": folder.name})
        download(pinned, [glob.escape(path) for path in wanted], ignore, say)
    return Weights(folder, folder.name)


def download(config: ModelConfig, allow: list[str], ignore: Sequence[str], say: Callable[[str], None]) -> Path:
    """Asks the hub only for what is not on disk, so a branch stays at the commit that was downloaded."""
    patterns = {"allow_patterns": allow, "ignore_patterns": list(ignore)}
    # Only with the list can it tell that nothing is missing.
    if cached_listing(config.source, config.revision):
        with contextlib.suppress(OSError):
            return Path(snapshot_download(config.source, revision=config.revision, local_files_only=True, **patterns))
    finished = threading.Event()

    class Progress(tqdm):
        def __init__(self, *args: Any, **options: Any) -> None:
            options.pop("name", None)
            super().__init__(*args, **options | {"file": io.StringIO(), "disable": False})

        def display(self, *_: Any, **__: Any) -> None:
            # A finished bar is displayed again when it is collected, which may be in the middle of the next step.
            if self.unit == "B" and self.n and not finished.is_set():
                # The total grows as files are begun, and the small ones come first.
                total = round((self.total or 0) / 1e6)
                say(f"downloading {config.source}" + (f": {self.n / 1e6:.0f} of {total} MB" if total else ""))

    with explaining_hub_errors(config.source, config.revision):
        folder = Path(snapshot_download(config.source, revision=config.revision, tqdm_class=Progress, **patterns))
    finished.set()
    return folder


def _repository_files(source: str, snapshot: Path) -> list[PurePosixPath]:
    if listing := cached_listing(source, snapshot.name):
        return [PurePosixPath(file) for file in listing.files]
    return [PurePosixPath(path.relative_to(snapshot)) for path in snapshot.rglob("*") if path.is_file()]


def fingerprint(folder: Path, files: Iterable[Path]) -> str:
    """The same on every machine that has these files, and quick however large they are."""
    digest = hashlib.sha256()
    for path in sorted(files):
        name = path.relative_to(folder)
        if path.is_file() and not any(part.startswith(".") for part in name.parts):
            size = path.stat().st_size
            digest.update(os.fsencode(f"{name}:{size}"))
            with path.open("rb") as file:
                for start in range(0, size, max(_SAMPLE_BYTES, size // 16)):
                    file.seek(start)
                    digest.update(file.read(_SAMPLE_BYTES))
    return digest.hexdigest()[:40]
