"""Reads the scheduler's state after each engine step."""

from collections.abc import Callable
from typing import Any

from vllm.v1.metrics.loggers import StatLoggerBase


class _Recorder(StatLoggerBase):
    def __init__(self, gauges: dict[str, float]) -> None:
        self._gauges = gauges
        gauges.update(batch=0, peak_batch=0, waiting=0, kv_usage=0, cached_prompt_tokens=0)

    def record(self, scheduler_stats: Any, *_: Any, **__: Any) -> None:
        if stats := scheduler_stats:
            self._gauges.update(
                batch=stats.num_running_reqs,
                peak_batch=max(self._gauges["peak_batch"], stats.num_running_reqs),
                waiting=stats.num_waiting_reqs + stats.num_skipped_waiting_reqs,
                kv_usage=stats.kv_cache_usage,
            )
            self._gauges["cached_prompt_tokens"] += stats.prefix_cache_stats.hits
            if guesses := stats.spec_decoding_stats:
                for name, count in [
                    ("draft", guesses.num_draft_tokens),
                    ("accepted_draft", guesses.num_accepted_tokens),
                ]:
                    self._gauges[f"{name}_tokens"] = self._gauges.get(f"{name}_tokens", 0) + count

    def log_engine_initialized(self) -> None:
        return


def recorder(gauges: dict[str, float]) -> Callable[[Any, int], _Recorder]:
    return lambda _config, _index: _Recorder(gauges)
