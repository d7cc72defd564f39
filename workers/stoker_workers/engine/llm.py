"""One vLLM engine, whose failures come out as ours."""

import asyncio
import contextlib
import dataclasses
import logging
from collections.abc import AsyncIterator, Callable, Iterator
from typing import Any

from stoker_schemas.base import suggestion
from stoker_schemas.config_loader import ConfigError
from stoker_schemas.errors import Code, Failure
from stoker_workers.engine import settings
from stoker_workers.engine.logs import EngineLog
from stoker_workers.forking.variables import set_defaults_late
from stoker_workers.runner import EngineDead, RestartNeeded, Setup

_log = logging.getLogger(__name__)

_OUR_WORKERS = {
    "vllm.v1.worker.cpu_worker.CPUWorker": "stoker_workers.engine.cpu_worker.Worker",
    "vllm.v1.worker.gpu_worker.Worker": "stoker_workers.engine.gpu_worker.Worker",
}


def prepare(setup: Setup) -> EngineLog:
    """Set the process up for vLLM, which reads its environment as it is imported."""
    set_defaults_late(settings.environment(setup.config.engine))
    return EngineLog(setup.debug)


class Engine:
    def __init__(self, arguments: dict[str, Any], log: EngineLog, adjust: Callable[[Any], None] | None = None) -> None:
        """Blocks until the weights are loaded. `adjust` may change the `VllmConfig` before the engine starts."""
        from vllm import AsyncEngineArgs
        from vllm.usage.usage_lib import UsageContext
        from vllm.v1.engine.async_llm import AsyncLLM

        from stoker_workers.engine import inspection, processor_loading
        from stoker_workers.engine.gauges import recorder

        inspection.install()
        processor_loading.install()
        known = [field.name for field in dataclasses.fields(AsyncEngineArgs)]
        if unknown := sorted(arguments.keys() - known):
            raise ConfigError(f"engine.{unknown[0]} is not a vLLM argument.{suggestion(unknown[0], known)}")
        self._log = log
        self._gauges: dict[str, float] = {}
        self._asleep, self._staying_awake = False, asyncio.Lock()
        engine_args = AsyncEngineArgs(**settings.arguments() | settings.with_int8(arguments))
        # As a server, it gets the batch sizes that `vllm serve` would on this card.
        self.config = engine_args.create_engine_config(UsageContext.OPENAI_API_SERVER)
        parallel = self.config.parallel_config
        parallel.worker_cls = _OUR_WORKERS.get(parallel.worker_cls, parallel.worker_cls)
        if adjust:
            adjust(self.config)
        wanted_context: int = self.config.model_config.max_model_len
        try:
            self.llm = AsyncLLM.from_vllm_config(
                self.config, disable_log_stats=True, stat_loggers=[recorder(self._gauges)]
            )
        except Exception as error:
            raise ConfigError(f"vLLM did not start. {log.cause() or error}") from error
        finally:
            log.relay_warnings()
        log.forget()
        self.context_length: int = self.config.model_config.max_model_len
        if self.context_length < wanted_context:
            # Rounded down, so that a pool's workers agree though their caches differ a little.
            self.context_length = 2 ** (self.context_length.bit_length() - 1)
            _log.info("The cache holds a context of %d tokens, of the model's %d", self.context_length, wanted_context)

    @contextlib.asynccontextmanager
    async def request(self, request_id: str, prompt: Any, params: Any, **options: Any) -> AsyncIterator[Any]:
        """Yields vLLM's output collector. Leaving the block aborts the request and frees its KV blocks."""
        with self._translating_errors():
            # Shielded: cancelled half-way, the request could stay in the engine with nobody to abort it.
            adding = asyncio.ensure_future(self.llm.add_request(request_id, prompt, params, **options))
            try:
                yield await asyncio.shield(adding)
            finally:
                await asyncio.shield(self._abort(adding))

    def check(self) -> dict[str, float]:
        if self.llm.errored:
            raise self._dead()
        return dict(self._gauges)

    async def sleep(self) -> bool:
        """Moves the weights to RAM, and drops the KV cache."""
        if not self.config.model_config.enable_sleep_mode:
            return False
        async with self._staying_awake:
            self._asleep = True
            await self.llm.sleep(level=1)
        return True

    async def wake(self) -> None:
        await self.llm.wake_up()
        self._asleep = False

    @contextlib.asynccontextmanager
    async def awake(self) -> AsyncIterator[None]:
        """For writing to the weights between jobs. Asleep, vLLM would write to memory that it has given back."""
        async with self._staying_awake:
            if self._asleep:
                raise RestartNeeded
            yield

    async def close(self) -> None:
        await asyncio.to_thread(self.llm.shutdown)
        self._log.close()

    async def _abort(self, adding: asyncio.Future[Any]) -> None:
        with contextlib.suppress(Exception):
            request_id = (await adding).request_id
            if request_id in self.llm.output_processor.request_states:
                await self.llm.abort(request_id, internal=True)

    @contextlib.contextmanager
    def _translating_errors(self) -> Iterator[None]:
        from vllm.exceptions import VLLMClientError
        from vllm.v1.engine.exceptions import EngineDeadError

        try:
            yield
        except VLLMClientError as error:
            raise Failure(Code.INVALID_INPUT, f"The engine refused the input: {error}") from error
        except Exception as error:
            if isinstance(error, EngineDeadError) or self.llm.errored:
                raise self._dead() from error
            raise

    def _dead(self) -> EngineDead:
        return EngineDead(f"The engine died. {self._log.cause() or 'It left no error, so it may have been killed.'}")
