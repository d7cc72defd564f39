"""What the two runners for GGUF files share."""

import asyncio
from collections.abc import Sequence
from functools import cached_property

from stoker_schemas.codec import Json
from stoker_schemas.hardware import gpu_memory_gib
from stoker_workers.gguf import files, tokenizer
from stoker_workers.gguf.header import read_header
from stoker_workers.gguf.server import LlamaServer, program
from stoker_workers.gguf.settings import read_settings, server_flags, sizes_of
from stoker_workers.runner import Runner
from stoker_workers.text.vocabulary import special_tokens_around


class GgufRunner(Runner):
    async def prefetch_weights(self) -> None:
        # Bad settings are reported before the download.
        read_settings(self.setup.config)
        await asyncio.to_thread(lambda: self._file)
        self.setup.say("finding llama.cpp")
        await asyncio.to_thread(program, self.setup.llama_server)

    def check(self) -> dict[str, float]:
        self._server.check()
        return {}

    async def close(self) -> None:
        await self._server.close()

    @cached_property
    def _file(self) -> files.GgufFile:
        return files.fetch(self.setup.config.source, self.setup.config.revision, self.setup.say)

    @property
    def _device(self) -> str:
        return "cuda" if gpu_memory_gib() and read_settings(self.setup.config).gpu_layers != 0 else "cpu"

    async def _read_header(self) -> Json:
        header = await asyncio.to_thread(lambda: read_header(self._file.path))
        self._sizes = sizes_of(self.setup.config, header)
        return header

    async def _start_server(self, more_flags: Sequence[str]) -> None:
        self.setup.say("starting llama.cpp")
        self._server = LlamaServer(self.setup)
        flags = server_flags(read_settings(self.setup.config), self._sizes)
        await self._server.start(self._file.path, [*flags, *more_flags])

    async def _build_tokenizer(self, header: Json) -> None:
        plain, with_special = [await self._server.tokenize(tokenizer.SAMPLE, special) for special in (False, True)]
        self._backend, self._can_count = await asyncio.to_thread(tokenizer.build, header, plain, with_special)
        self._around_text = special_tokens_around(plain, with_special)
