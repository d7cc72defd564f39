"""The memory of a transformer under vLLM, from its config.json, its tensors and its `engine` table."""

from dataclasses import dataclass

from stoker_schemas.codec import Json
from stoker_schemas.config_loader import ConfigError
from stoker_workers.engine.settings import CPU_CACHE_BYTES
from stoker_workers.memory.checkpoint import Checkpoint, Tensor
from stoker_workers.memory.need import GIB, Device
from stoker_workers.memory.parallel import whole
from stoker_workers.weights import weight_files

# A model with no `max_model_len` gets at least this context, if it was trained for it.
LEAST_CONTEXT = 8192
# vLLM keeps one block of its cache for itself, and rounds each sequence up to whole blocks.
SPARE_TOKENS = 256
# They overflow in float16, so on a card without bfloat16 vLLM runs them in float32.
_NO_FLOAT16 = ("gemma2", "gemma3", "gemma3_text", "glm4")
# cuBLAS's workspaces, and the kernels that are loaded on first use.
_LIBRARIES_GIB = 0.1
# For 256 sequences. vLLM captures a graph for each of some fifty batch sizes, and each has a node for each kernel.
_GRAPH_GIB_PER_LAYER = 0.012
# A row of logits in the model's type and in float32, and the counts behind vLLM's penalties.
_SAMPLER_BYTES_PER_LOGIT = 10
# Bytes a weight, for the methods that quantize as they load.
_QUANTIZED_ON_LOAD = {"fp8": 1, "bitsandbytes": 0.55}


@dataclass(frozen=True)
class Shape:
    hidden: int
    intermediate: int
    """Of the experts that one token goes through, where there are experts."""
    layers: int
    vocabulary: int
    context: int
    kv_heads: int
    kv_head_width: int
    """Numbers that the cache holds for each token, layer and head."""
    full_layers: int
    """Those that attend to the whole context."""
    window_layers: int
    window: int
    has_experts: bool


def read_config(checkpoint: Checkpoint) -> Json:
    """Of the text model, where there are several. Mistral's own format has other names for the same things."""
    if "config.json" not in checkpoint.files and "params.json" in checkpoint.files:
        return checkpoint.read_json("params.json")
    config = checkpoint.read_json("config.json")
    return config | (config.get("text_config") or {})


def shape_of(config: Json, source: str) -> Shape:
    def first(*names: str, default: int | None = None) -> int:
        value = next((config[name] for name in names if isinstance(config.get(name), int)), default)
        if value is None:
            raise ConfigError(f"The config of {source} has no {names[0]}.")
        return value

    hidden = first("hidden_size", "n_embd", "d_model", "dim")
    layers = first("num_hidden_layers", "n_layer", "n_layers", "num_layers")
    # Gemma 3's configs leave out what equals its class's defaults.
    gemma = str(config.get("model_type")).startswith("gemma3")
    heads = first("num_attention_heads", "n_head", "n_heads", default=8 if gemma else 1)
    kv_heads = first("num_key_value_heads", "n_kv_heads", "num_kv_heads", default=4 if gemma else heads)
    kv_head_width = 2 * first("head_dim", default=256 if gemma else hidden // heads)
    if latent := config.get("kv_lora_rank"):
        kv_heads, kv_head_width = 1, latent + first("qk_rope_head_dim", default=0)
    window = first("sliding_window", default=0) if config.get("use_sliding_window", True) else 0
    if kinds := config.get("layer_types"):
        full_layers = sum(kind in ("full_attention", "attention") for kind in kinds)
        window_layers = kinds.count("sliding_attention")
    else:
        period = first("sliding_window_pattern", default=6 if gemma else 0)
        if period:
            full_layers = layers // period
        elif window:
            full_layers = 0
        else:
            full_layers = layers
        window_layers = layers - full_layers
    experts = first("num_experts_per_tok", default=0)
    intermediate = first("moe_intermediate_size", "intermediate_size", "n_inner", "hidden_dim", default=4 * hidden)
    return Shape(
        hidden=hidden,
        intermediate=intermediate * max(1, experts),
        layers=layers,
        vocabulary=first("vocab_size", default=262_208 if gemma else None),
        context=first("max_position_embeddings", "n_positions", "max_seq_len", default=131_072),
        kv_heads=kv_heads,
        kv_head_width=kv_head_width,
        full_layers=full_layers,
        window_layers=window_layers,
        window=window,
        has_experts=bool(experts),
    )


class Estimator:
    """Sizes are in GiB, on each card."""

    def __init__(self, engine: Json, config: Json, device: Device) -> None:
        self._engine, self._config, self._device = engine, config, device
        # vLLM's "auto" narrows a float32 checkpoint to 16 bits.
        dtype = engine.get("dtype", "auto")
        widened = dtype == "auto" and not device.has_bfloat16 and config.get("model_type") in _NO_FLOAT16
        self.float_bytes = 4 if widened or dtype in ("float32", "float") else 2
        self._tensor_parallel = whole(engine, "tensor_parallel_size", 1)
        self._pipeline_parallel = whole(engine, "pipeline_parallel_size", 1)
        # As vLLM chooses for its server.
        usual = 16_384 if device.gib >= 160 else 8192 if device.gib >= 70 else 2048
        self.batch_tokens = whole(engine, "max_num_batched_tokens", usual if device.is_gpu else 2048)

    @property
    def runtime(self) -> float:
        """The engine's process. On a CPU, the worker's own counts too."""
        return self._device.process_gib * (1 if self._device.is_gpu else 2)

    def weights(self, checkpoint: Checkpoint, has_experts: bool = False) -> float:
        config = self._config
        stored = 2 if config.get("dtype", config.get("torch_dtype")) in ("float16", "bfloat16") else 4
        tensors = checkpoint.tensors(weight_files(checkpoint.names_in()), stored)
        if config.get("tie_word_embeddings") and any("embed_tokens" in tensor.name for tensor in tensors):
            tensors = [tensor for tensor in tensors if not tensor.name.endswith("lm_head.weight")]
        gib = sum(map(self._loaded_bytes, tensors)) / GIB
        if not self._device.is_gpu:
            return gib
        # Data parallel ranks each hold a whole model, but for its experts, which they divide.
        replicas = whole(self._engine, "data_parallel_size", 1) if has_experts else 1
        per_card = gib / (self._tensor_parallel * self._pipeline_parallel * replicas)
        return max(0.0, per_card - float(self._engine.get("cpu_offload_gb", 0)))

    def forward(self, tokens: int, hidden: int, intermediate: int) -> float:
        """The widest point of a layer: the MLP's two projections and their product, beside the attention's tensors."""
        return tokens * (3 * intermediate / self._tensor_parallel + 6 * hidden) * self.float_bytes / GIB

    def sampler(self, sequences: int, vocabulary: int) -> float:
        return sequences * vocabulary * _SAMPLER_BYTES_PER_LOGIT / GIB

    def graphs(self, layers: int, sequences: int) -> float:
        if not self._device.is_gpu:
            return 0
        if self._engine.get("enforce_eager"):
            return _LIBRARIES_GIB
        return _LIBRARIES_GIB + _GRAPH_GIB_PER_LAYER * layers * min(1, max(0.25, sequences / 256))

    def cache(self, shape: Shape, tokens: int) -> float:
        """For one sequence. A sliding window also holds the tokens of the steps that are under way."""
        in_window = min(tokens, shape.window + 2 * self.batch_tokens)
        positions = shape.full_layers * tokens + shape.window_layers * in_window
        heads = max(1, shape.kv_heads // self._tensor_parallel)
        number_bytes = 1 if str(self._engine.get("kv_cache_dtype")).startswith("fp8") else self.float_bytes
        return positions * heads * shape.kv_head_width * number_bytes / self._pipeline_parallel / GIB

    def cache_to_serve(self, shape: Shape, context: int) -> float:
        return self.cache(shape, context + SPARE_TOKENS)

    def least_context(self, shape: Shape) -> int:
        wanted = self._engine.get("max_model_len")
        return wanted if isinstance(wanted, int) and wanted > 0 else min(shape.context, LEAST_CONTEXT)

    def fixed_cache(self) -> float | None:
        """The cache's size, if it is not left to the budget."""
        size = whole(self._engine, "kv_cache_memory_bytes", 0 if self._device.is_gpu else CPU_CACHE_BYTES)
        return size / GIB or None

    def _loaded_bytes(self, tensor: Tensor) -> float:
        quantized = _QUANTIZED_ON_LOAD.get(str(self._engine.get("quantization")))
        stays_wide = "embed" in tensor.name or "lm_head" in tensor.name
        return tensor.loaded_bytes(self.float_bytes if stays_wide or not quantized else quantized)
