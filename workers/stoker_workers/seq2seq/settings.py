"""The `engine` table of an encoder-decoder model. Its names are vLLM's."""

from typing import Literal

from pydantic import Field

from stoker_schemas.base import Closed
from stoker_schemas.config_loader import ConfigError, engine_settings
from stoker_schemas.model_config import ModelConfig
from stoker_workers.engine.devices import DeviceSetting

_NOT_HERE = ("adapters", "tool_parser", "reasoning_parser", "chat_template", "inspect")


class Seq2SeqSettings(Closed):
    device: DeviceSetting = "auto"
    dtype: Literal["auto", "float32", "bfloat16", "float16"] = "auto"
    max_model_len: int | None = Field(None, ge=2)
    max_num_seqs: int = Field(256, ge=1)
    kv_cache_memory_bytes: int = Field(2**31, ge=1)
    gpu_memory_utilization: float | None = Field(None, gt=0, le=1)
    enforce_eager: Literal[True] = True

    def dtype_on(self, has_bfloat16: bool) -> str:
        # T5 overflows in float16.
        return self.dtype if self.dtype != "auto" else "bfloat16" if has_bfloat16 else "float32"


def read_settings(config: ModelConfig) -> Seq2SeqSettings:
    for name in _NOT_HERE:
        if getattr(config, name):
            raise ConfigError(f"{name}: Does not apply to an encoder-decoder model.")
    return engine_settings(Seq2SeqSettings, config.engine)
