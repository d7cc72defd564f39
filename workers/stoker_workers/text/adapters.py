"""LoRA adapters on vLLM. A broken one would kill the engine under a job, so each is checked and loaded beforehand."""

import asyncio
import contextlib
import itertools
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from stoker_schemas.codec import Json
from stoker_schemas.hardware import gpu_memory_gib
from stoker_schemas.model_config import ModelConfig
from stoker_workers import weights
from stoker_workers.engine.llm import Engine
from stoker_workers.runner import RestartNeeded

_RANKS = (8, 16, 32, 64, 128, 256, 320, 512)
# Room for adapters that are added while the engine runs.
_LEAST_RANK, _SPARE_SLOTS = 32, 3
# Each adapter that can be in one batch takes device memory for the largest rank. The others wait in RAM.
_IN_ONE_BATCH, _IN_RAM = 8, 64
_READ_THE_HIDDEN_STATE = tuple(f".{name}_proj.lora_A.weight" for name in ("q", "k", "v", "gate", "up"))


class Adapter(NamedTuple):
    request: Any
    """What tells the engine to use it."""
    revision: str


class AdapterFiles(NamedTuple):
    folder: Path
    revision: str
    rank: int
    widths: set[int]
    """The hidden sizes that its weights expect."""


def read_adapter(source: str, say: Callable[[str], None]) -> AdapterFiles:
    """Blocks, and raises for one that is broken."""
    folder, revision = weights.fetch(ModelConfig(source=source), say)
    return AdapterFiles(folder, revision, _rank(folder), _checked_widths(folder))


def readable_ranks(config: ModelConfig, say: Callable[[str], None]) -> list[int]:
    ranks = []
    for source in config.adapters.values():
        # Its load meets the error again, and reports it.
        with contextlib.suppress(Exception):
            ranks.append(read_adapter(source, say).rank)
    return ranks


def engine_arguments(ranks: list[int], engine: Json, on_gpu: bool) -> Json:
    """The room for these adapters and a few more. With none, an engine has no room unless its settings ask."""
    if not (ranks or engine.get("enable_lora")):
        return {}
    slots = len(ranks) + _SPARE_SLOTS
    arguments = {"enable_lora": True, "max_lora_rank": next(one for one in _RANKS if one >= max([_LEAST_RANK, *ranks]))}
    if on_gpu:
        return arguments | {"max_loras": min(slots, _IN_ONE_BATCH), "max_cpu_loras": max(slots, _IN_RAM)}
    return arguments | {"max_loras": slots + 1}


class AdapterLoader:
    def __init__(self, engine: Engine, say: Callable[[str], None], try_out: Callable[[Any], Any]) -> None:
        """`try_out` runs a short request with an adapter."""
        self._engine, self._say, self._try_out = engine, say, try_out
        self._numbers = itertools.count(1)
        self._held = 0
        self.may_restart = False
        """False for those that the engine was started with, since another start would give them no more room."""

    async def load(self, name: str, source: str) -> Adapter:
        from vllm.lora.request import LoRARequest

        files = await asyncio.to_thread(read_adapter, source, self._say)
        check_fit(files, self._engine.config.model_config.get_hidden_size())
        if lack := self._lack_of_room(files):
            raise RestartNeeded if self.may_restart else ValueError(lack)
        number = next(self._numbers)
        # vLLM caches prefixes by this name, so new weights must not have an old one.
        adapter = Adapter(LoRARequest(f"{name}#{number}", number, str(files.folder)), files.revision)
        self._held += 1
        try:
            async with self._engine.awake():
                await self._engine.llm.add_lora(adapter.request)
                await self._try_out(adapter.request)
        except Exception:
            await self.unload(adapter)
            raise
        return adapter

    async def unload(self, adapter: Adapter) -> None:
        with contextlib.suppress(Exception):
            await self._engine.llm.remove_lora(adapter.request.lora_int_id)
        self._held -= 1

    def _lack_of_room(self, files: AdapterFiles) -> str | None:
        if (room := self._engine.config.lora_config) is None:
            return "engine.enable_lora is false."
        if files.rank > room.max_lora_rank:
            return f"Its rank is {files.rank}, and engine.max_lora_rank is {room.max_lora_rank}."
        # On a CPU, vLLM gives a job with no adapter whichever is in the last slot, so that one must stay empty.
        if not gpu_memory_gib() and self._held + 1 >= room.max_loras:
            return f"engine.max_loras must be above the number of adapters on a CPU (got {room.max_loras})."
        return None


def check_fit(files: AdapterFiles, hidden_size: int) -> None:
    """vLLM would pad the weights of a smaller model's adapter, and run it."""
    if files.widths and hidden_size not in files.widths:
        raise ValueError(f"It is for a hidden size of {max(files.widths)}, and the model's is {hidden_size}.")


def rank_in(config: Json) -> int:
    """Of an `adapter_config.json`."""
    if "r" not in config or config.get("peft_type", "LORA") != "LORA":
        raise ValueError(f"Its type is {config.get('peft_type')}, and only LoRA can be served.")
    if (rank := max([config["r"], *(config.get("rank_pattern") or {}).values()])) > _RANKS[-1]:
        raise ValueError(f"Its rank is {rank}, and the most is {_RANKS[-1]}.")
    return int(rank)


def _rank(folder: Path) -> int:
    if not (file := folder / "adapter_config.json").exists():
        raise ValueError(f"{folder} has no adapter_config.json.")
    return rank_in(json.loads(file.read_bytes()))


def _checked_widths(folder: Path) -> set[int]:
    from safetensors import safe_open

    if not (file := folder / "adapter_model.safetensors").exists():
        return set()
    with safe_open(file, "pt") as tensors:
        names = tensors.keys()
        for name in names:
            if not tensors.get_tensor(name).isfinite().all():
                raise ValueError(f"Its tensor {name} holds NaN or infinity.")
        return {tensors.get_slice(name).get_shape()[1] for name in names if name.endswith(_READ_THE_HIDDEN_STATE)}
