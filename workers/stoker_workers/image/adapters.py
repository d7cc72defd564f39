"""LoRA adapters: all stay loaded, and each job switches to its own."""

import contextlib
import itertools
import warnings
from typing import Any

from stoker_workers.image.sources import Say, fetch_adapter


class Adapters:
    def __init__(self, pipeline: Any, sources: dict[str, str], say: Say) -> None:
        self._pipeline, self._say = pipeline, say
        # torch makes attributes of these names, so it cannot take every name that a config can hold.
        self._keys: dict[str, str] = {}
        self._sources: dict[str | None, str] = {}
        self._numbers = itertools.count()
        self._active: tuple[str | None, float] | None = None
        self.errors: dict[str, Exception] = {}
        """Of those that it started with."""
        warnings.filterwarnings("ignore", "Already found a `peft_config`")
        for name, source in sources.items():
            try:
                self.add(name, source)
            except Exception as error:
                self.errors[name] = error

    def __contains__(self, name: str) -> bool:
        return name in self._keys

    def add(self, name: str, source: str) -> None:
        key, self._active = f"adapter_{next(self._numbers)}", None
        file = fetch_adapter(source, self._say)
        self._say(f"loading adapter {name}")
        try:
            self._pipeline.load_lora_weights(str(file.parent), weight_name=file.name, adapter_name=key)
        except Exception:
            # It may have got into one part of the pipeline before it failed in another.
            with contextlib.suppress(Exception):
                self._pipeline.delete_adapters(key)
            raise
        if not any(key in keys for keys in self._pipeline.get_list_adapters().values()):
            raise ValueError(f"{source} has no weights for this family of model.")
        self._keys[name], self._sources[name] = key, source

    def source_of(self, name: str | None) -> str | None:
        return self._sources.get(name)

    def use(self, name: str | None, scale: float) -> None:
        if not self._keys or self._active == (name, scale):
            return
        self._active = None
        if name is None:
            self._pipeline.disable_lora()
        else:
            self._pipeline.enable_lora()
            self._pipeline.set_adapters([self._keys[name]], [scale])
        self._active = name, scale
