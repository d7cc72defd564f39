"""LoRA adapters in GGUF files. llama.cpp loads them only as it starts, and a broken one would stop that."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence

from stoker_schemas.codec import Json
from stoker_schemas.config_loader import ConfigError
from stoker_workers.gguf import files
from stoker_workers.gguf.header import read_header
from stoker_workers.runner import RestartNeeded
from stoker_workers.text.adapters import Adapter


class GgufAdapters:
    def __init__(self, architecture: str, say: Callable[[str], None]) -> None:
        self._architecture, self._say = architecture, say
        self._loaded: dict[str, files.GgufFile] = {}
        """By source, in the order of the server's numbers."""
        self._errors: dict[str, ConfigError] = {}

    async def start_with(
        self,
        sources: Sequence[str],
        start: Callable[[list[str]], Awaitable[None]],
        stop: Callable[[], Awaitable[None]],
    ) -> None:
        """Start the server with all that it takes of these. `start` is given their flags."""
        for source in sources:
            try:
                self._loaded[source] = await asyncio.to_thread(self._fetch, source)
            except ConfigError as error:
                self._errors[source] = error
        try:
            return await start(_flags(*self._loaded.values()))
        except ConfigError:
            if not self._loaded:
                raise
        for source, file in list(self._loaded.items()):
            try:
                await start(_flags(file))
                await stop()
            except ConfigError as error:
                self._errors[source] = error
                del self._loaded[source]
        return await start(_flags(*self._loaded.values()))

    async def load(self, _name: str, source: str) -> Adapter:
        """For `AdapterSet`. An adapter's `request` is its number."""
        if error := self._errors.pop(source, None):
            raise error
        if source not in self._loaded:
            await asyncio.to_thread(self._fetch, source)
            raise RestartNeeded
        return Adapter(list(self._loaded).index(source), self._loaded[source].revision)

    def scales(self, chosen: Adapter | None) -> list[Json]:
        """Every one is listed, since the server applies them all to a request that names none."""
        return [
            {"id": number, "scale": int(chosen is not None and chosen.request == number)}
            for number in range(len(self._loaded))
        ]

    def _fetch(self, source: str) -> files.GgufFile:
        if not source.lower().endswith(".gguf") and ":" not in source:
            raise ConfigError("A GGUF model takes adapters as .gguf files, from llama.cpp's convert_lora_to_gguf.")
        header = read_header((file := files.fetch(source, None, self._say)).path)
        if header.get("general.type") != "adapter":
            raise ConfigError(f"{source} is a model, and not an adapter.")
        if (architecture := header.get("general.architecture")) != self._architecture:
            raise ConfigError(f"It is for the architecture {architecture}, and the model's is {self._architecture}.")
        return file


def _flags(*adapters: files.GgufFile) -> list[str]:
    # The flag's value is a row of CSV.
    quoted = ['"' + str(adapter.path).replace('"', '""') + '"' for adapter in adapters]
    return ["--lora", ",".join(quoted)] if adapters else []
