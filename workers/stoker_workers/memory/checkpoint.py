"""Reads a checkpoint's configs and the sizes of its tensors, from a folder or the hub, without fetching weights."""

import json
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import huggingface_hub as hub

from stoker_schemas.codec import Json
from stoker_schemas.config_loader import ConfigError
from stoker_workers.hub import cached_listing, explaining_hub_errors

_TIMEOUT_SECONDS = 15
_WIDE_FLOATS = ("F64", "F32", "F16", "BF16")


class Tensor(NamedTuple):
    name: str
    size: int
    stored_bytes: int
    is_float: bool
    """False for quantized values, which are loaded as they are stored."""

    def loaded_bytes(self, float_bytes: float) -> float:
        return self.size * float_bytes if self.is_float else self.stored_bytes


class Checkpoint:
    """Everything here blocks. Raises `ConfigError` if the source cannot be read."""

    def __init__(self, source: str, revision: str | None = None) -> None:
        self.source = source
        self.download_bytes = 0
        """Of the weights that `tensors` has read, what is not on this machine yet."""
        self.hub_error: str | None = None
        """Why the hub did not answer, if the cache stood in for it."""
        self._commit: str | None = None
        self._folder = Path(source)
        if not self._folder.is_absolute():
            self._list_hub(revision)
        elif not self._folder.is_dir():
            raise ConfigError(f"There is no folder {source}.")
        if self._commit is None:
            self.files = [str(path.relative_to(self._folder)) for path in self._folder.glob("*") if path.is_file()]
            self.files += [str(path.relative_to(self._folder)) for path in self._folder.glob("*/*") if path.is_file()]

    def names_in(self, folder: str = "") -> list[str]:
        return [name for parent, _, name in (file.rpartition("/") for file in self.files) if parent == folder]

    def read_json(self, file: str) -> Json:
        if file not in self.files:
            raise ConfigError(self.hub_error or f"{self.source} has no {file}.")
        path = self.on_disk(file)
        if path is None:
            with explaining_hub_errors(self.source, self._commit):
                path = Path(hub.hf_hub_download(self.source, file, revision=self._commit))
        try:
            return dict(json.loads(path.read_bytes()))
        except (ValueError, TypeError) as error:
            raise ConfigError(f"The {file} of {self.source} cannot be read: {error}.") from None

    def tensors(self, files: Sequence[str], stored_float_bytes: int = 4) -> list[Tensor]:
        """A pickled file shows no shapes, so it counts as one tensor of floats of `stored_float_bytes`."""
        if not files:
            raise ConfigError(self.hub_error or f"{self.source} has no weights.")
        with ThreadPoolExecutor(8) as pool:
            by_file = list(pool.map(lambda file: self._tensors_of(file, stored_float_bytes), files))
        for file, tensors in zip(files, by_file, strict=True):
            if self.on_disk(file) is None:
                self.download_bytes += sum(tensor.stored_bytes for tensor in tensors)
        return [tensor for tensors in by_file for tensor in tensors]

    def _list_hub(self, revision: str | None) -> None:
        if listing := cached_listing(self.source, revision):
            self._commit, self.files = listing
            return
        try:
            with explaining_hub_errors(self.source, revision):
                info = hub.model_info(self.source, revision=revision, timeout=_TIMEOUT_SECONDS)
            self._commit, self.files = info.sha, [file.rfilename for file in info.siblings]
        except ConfigError as error:
            self.hub_error = str(error)
            try:
                # The cache may hold only some of the repository's files, so ask for none of them.
                cached = hub.snapshot_download(self.source, revision=revision, local_files_only=True, allow_patterns=[])
                self._folder = Path(cached)
            except (OSError, ValueError):
                raise error from None

    def on_disk(self, file: str) -> Path | None:
        if self._commit is None:
            return self._folder / file
        cached = hub.try_to_load_from_cache(self.source, file, revision=self._commit)
        return Path(cached) if isinstance(cached, str) else None

    def _tensors_of(self, file: str, stored_float_bytes: int) -> list[Tensor]:
        path = self.on_disk(file)
        with explaining_hub_errors(self.source, self._commit):
            if not file.endswith(".safetensors"):
                url = "" if path else hub.hf_hub_url(self.source, file, revision=self._commit)
                size = path.stat().st_size if path else hub.get_hf_file_metadata(url).size
                return [Tensor(file, size // stored_float_bytes, size, is_float=True)]
            try:
                if path:
                    header = hub.parse_local_safetensors_file_metadata(path)
                else:
                    options = {"revision": self._commit, "timeout": _TIMEOUT_SECONDS}
                    header = hub.parse_safetensors_file_metadata(self.source, file, **options)
            except hub.errors.SafetensorsParsingError:
                raise ConfigError(f"The {file} of {self.source} is not a whole safetensors file.") from None
        return [
            Tensor(name, info.parameter_count, info.data_offsets[1] - info.data_offsets[0], info.dtype in _WIDE_FLOATS)
            for name, info in header.tensors.items()
        ]
