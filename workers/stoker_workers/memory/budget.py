"""Divides one worker's budget between vLLM and the worker's own process."""

from typing import NamedTuple

from stoker_schemas.codec import Json
from stoker_workers.memory.need import GIB, Device, Need


class Budget(NamedTuple):
    gib: float
    """On each of the worker's devices."""
    need: Need
    device: Device
    uses_vllm: bool

    @property
    def engine_gib(self) -> float:
        need = self.need
        if not self.uses_vllm:
            return 0
        if need.share:
            return need.share * self.device.gib
        left = self.gib - max(need.outside_engine, self.device.process_gib)
        return min(left, need.weights + need.activations + need.cache + need.useful_spare)

    @property
    def own_gib(self) -> float:
        """What the worker's own process may allocate, for side models or a pipeline."""
        need = self.need
        return max(need.side_models, self.gib - self.engine_gib - need.sampling - need.runtime)

    def engine_arguments(self) -> Json:
        """Those that hold vLLM to its part. On a CPU, its cache has a fixed size already."""
        need = self.need
        if need.share or not (self.uses_vllm and self.device.is_gpu):
            return {}
        arguments: Json = {"gpu_memory_utilization": max(0.001, round(self.engine_gib / self.device.gib, 4))}
        if need.cache and not need.cache_at:
            # vLLM would size it from the card's free memory, which busy neighbours change by more than all of it.
            cache = max(need.cache, self.engine_gib - need.weights - need.activations)
            arguments["kv_cache_memory_bytes"] = int(cache * GIB)
        return arguments
