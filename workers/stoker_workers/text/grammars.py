"""Compiles each structure once in a process that can be killed, so that a bad one never reaches the engine."""

import asyncio
import hashlib
import json
import re
import sys
from collections import OrderedDict
from collections.abc import Callable
from typing import Any

from stoker_schemas.codec import Json, well_formed
from stoker_schemas.errors import Code, Failure, refused_option
from stoker_workers.forking.children import Piped, limit_memory, start_piped
from stoker_workers.json_schema.compiled import Compiled, Recent, in_most_detail
from stoker_workers.json_schema.forms import Detail, has_schema
from stoker_workers.json_schema.process import SchemaProcess

COMPILE_SECONDS = 30
_MEMORY_BYTES = 4 * 2**30
_CACHE_BYTES = 2**26
_REMEMBERED = 4096
_WHERE_IN_XGRAMMAR = re.compile(r"^\[[\d:]+\] \S+: (Check failed: .*? is false: )?(Invalid structural tag error: )?")


class Grammars:
    def __init__(self, tokenizer: Any, vocab_size: int, seconds: float = COMPILE_SECONDS) -> None:
        self._tokenizer, self._vocab_size, self._seconds = tokenizer, vocab_size, seconds
        self._verdicts: OrderedDict[bytes, str] = OrderedDict()
        self._compiled = Recent()
        self.schemas = SchemaProcess()
        self._process: Piped | None = None
        self._turn = asyncio.Lock()

    async def checked(self, form: Json, option: str, alive: Callable[[], None] = lambda: None) -> Compiled:
        """Raises `Failure`, naming `option`, if it does not compile. A schema is loosened until it does."""
        if not has_schema(form):
            return Compiled(await self._checked(form, option, alive))

        async def attempt(detail: Detail) -> str:
            alive()
            return await self._checked(await self.schemas.for_xgrammar(form, detail), option, alive)

        return await self._compiled.get(form, lambda: in_most_detail(attempt, option))

    async def _checked(self, form: Json, option: str, alive: Callable[[], None]) -> str:
        tag = json.dumps({"type": "structural_tag", "format": form}, ensure_ascii=False)
        if well_formed(tag) != tag:
            raise refused_option(option, "Has lone surrogates, which no model can write.")
        key = hashlib.sha256(tag.encode()).digest()
        if (reason := self._verdicts.get(key)) is None:
            # A job that is cancelled in this line leaves no work behind.
            await self._turn.acquire()
            judging = asyncio.create_task(self._judge(key, tag))
            judging.add_done_callback(lambda _: self._turn.release())
            # Shielded: the process is in the middle of an answer.
            reason = await asyncio.shield(judging)
            # However long the line, a compile that ends is no stall.
            alive()
        if reason:
            raise refused_option(option, reason)
        return tag

    async def close(self) -> None:
        await self.schemas.close()
        await self._stop()

    async def _stop(self) -> None:
        process, self._process = self._process, None
        if process:
            await process.kill()

    async def _judge(self, key: bytes, tag: str) -> str:
        if key in self._verdicts:
            return self._verdicts[key]
        if self._process is None or not self._process.alive:
            await self._start()
        try:
            async with asyncio.timeout(self._seconds):
                answer, why_not = await self._ask(tag), "it crashed the compiler"
        except TimeoutError:
            answer, why_not = b"", f"it did not compile within {self._seconds:g} s"
        if not answer:
            # Not remembered, since a busy machine may be the cause.
            await self._stop()
            return f"Is too complex: {why_not}."
        reason = self._verdicts[key] = str(json.loads(answer))
        if len(self._verdicts) > _REMEMBERED:
            self._verdicts.popitem(last=False)
        return reason

    async def _start(self) -> None:
        import xgrammar

        info = await asyncio.to_thread(
            xgrammar.TokenizerInfo.from_huggingface, self._tokenizer, vocab_size=self._vocab_size
        )
        self._process = await start_piped(__name__)
        if not await self._ask(await asyncio.to_thread(info.serialize_json)):
            raise Failure(Code.RUNNER_FAILED, "The grammar compiler did not start. The worker's log has the details.")

    async def _ask(self, question: str) -> bytes:
        assert self._process
        return await self._process.ask(f"{json.dumps(question)}\n".encode())


def _serve() -> None:
    """Reads a tokenizer and then structural tags, a line each, and answers each with why it is bad, if it is."""
    import xgrammar

    info = xgrammar.TokenizerInfo.deserialize_json(json.loads(input()))
    # With a cache, as in the engine: some grammars fail only then.
    compiler = xgrammar.GrammarCompiler(info, cache_limit_bytes=_CACHE_BYTES)
    allowed = xgrammar.allocate_token_bitmask(1, info.vocab_size)
    limit_memory(_MEMORY_BYTES)
    print('""', flush=True)
    for line in sys.stdin:
        try:
            xgrammar.GrammarMatcher(compiler.compile_structural_tag(json.loads(line))).fill_next_token_bitmask(allowed)
            reason = "" if allowed.any() else "No text matches it."
        except Exception as error:
            reason = f"Does not compile: {_WHERE_IN_XGRAMMAR.sub('', str(error)).strip()[:500]}"
        print(json.dumps(reason), flush=True)


if __name__ == "__main__":
    _serve()
