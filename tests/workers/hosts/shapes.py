"""The default models as checkpoints with real configs and tensor headers, in sparse files that hold no values.

Whisper's and MiniLM's are read from the hub. The others are built from their published configs, and held against
their published parameter counts.
"""

import json
import math
import shutil
import struct

import huggingface_hub as hub

QWEN_1_5B, QWEN_4B = "Qwen/Qwen2.5-1.5B-Instruct", "Qwen/Qwen3-4B-Instruct-2507"
LCM, SDXL = "SimianLuo/LCM_Dreamshaper_v7", "stabilityai/stable-diffusion-xl-base-1.0"
_FROM_THE_HUB = [
    *(f"openai/whisper-{size}" for size in ("base", "small", "large-v3-turbo")),
    "sentence-transformers/all-MiniLM-L6-v2",
]
_BYTES = {"I64": 8, "F32": 4, "F16": 2, "BF16": 2, "U8": 1}
_COMMIT = "0" * 40


def write_header(file, tensors):
    """`tensors` gives each name's type and shape."""
    header, end = {}, 0
    for name, (dtype, shape) in tensors.items():
        start, end = end, end + math.prod(shape) * _BYTES[dtype]
        header[name] = {"dtype": dtype, "shape": list(shape), "data_offsets": [start, end]}
    text = json.dumps(header).encode()
    file.parent.mkdir(parents=True, exist_ok=True)
    with file.open("wb") as output:
        output.write(struct.pack("<Q", len(text)) + text)
        output.truncate(output.tell() + end)


def write_model(folder, build, dtype, parameters, file="model.safetensors"):
    import torch

    with torch.device("meta"):
        model = build()
    tensors = {name: (dtype, weight.shape) for name, weight in model.named_parameters()}
    assert sum(math.prod(shape) for _, shape in tensors.values()) == parameters, folder
    write_header(folder / file, tensors)
    config = model.config.to_dict() if hasattr(model.config, "to_dict") else dict(model.config)
    (folder / "config.json").write_text(json.dumps(config))


def fill_cache(cache):
    def snapshot(name):
        repository = cache / f"models--{name.replace('/', '--')}"
        (repository / "refs").mkdir(parents=True)
        (repository / "refs/main").write_text(_COMMIT)
        return repository / "snapshots" / _COMMIT

    for name in _FROM_THE_HUB:
        tensors = hub.parse_safetensors_file_metadata(name, "model.safetensors").tensors
        folder = snapshot(name)
        write_header(folder / "model.safetensors", {key: (info.dtype, info.shape) for key, info in tensors.items()})
        shutil.copy(hub.hf_hub_download(name, "config.json"), folder)
    _write_qwens(snapshot(QWEN_1_5B), snapshot(QWEN_4B))
    _write_lcm(snapshot(LCM))
    _write_sdxl(snapshot(SDXL))
    return cache


def _write_qwens(small_folder, large_folder):
    from transformers import Qwen2Config, Qwen2ForCausalLM, Qwen3Config, Qwen3ForCausalLM

    small = Qwen2Config(
        vocab_size=151_936,
        hidden_size=1536,
        intermediate_size=8960,
        num_hidden_layers=28,
        num_attention_heads=12,
        num_key_value_heads=2,
        max_position_embeddings=32_768,
        tie_word_embeddings=True,
    )
    write_model(small_folder, lambda: Qwen2ForCausalLM(small), "BF16", 1_543_714_304)
    large = Qwen3Config(
        vocab_size=151_936,
        hidden_size=2560,
        intermediate_size=9728,
        num_hidden_layers=36,
        num_attention_heads=32,
        num_key_value_heads=8,
        head_dim=128,
        max_position_embeddings=262_144,
        tie_word_embeddings=True,
    )
    write_model(large_folder, lambda: Qwen3ForCausalLM(large), "BF16", 4_022_468_096)


def _write_lcm(folder):
    from diffusers import UNet2DConditionModel
    from diffusers.pipelines.stable_diffusion.safety_checker import StableDiffusionSafetyChecker
    from transformers import CLIPConfig

    unet = {"sample_size": 96, "cross_attention_dim": 768, "time_cond_proj_dim": 256}
    file = "diffusion_pytorch_model.safetensors"
    write_model(folder / "unet", lambda: UNet2DConditionModel(**unet), "F32", 859_602_884, file)
    _write_vae(folder / "vae", 768, "F32", file)
    _write_clip(folder / "text_encoder", "F32", "model.safetensors")
    vision = {"hidden_size": 1024, "intermediate_size": 4096, "num_hidden_layers": 24, "num_attention_heads": 16}
    checker = CLIPConfig(vision_config=vision | {"patch_size": 14}, projection_dim=768)
    write_model(folder / "safety_checker", lambda: StableDiffusionSafetyChecker(checker), "F32", 303_981_588)
    _write_index(folder, "LatentConsistencyModelPipeline")


def _write_sdxl(folder):
    from diffusers import UNet2DConditionModel
    from transformers import CLIPTextConfig, CLIPTextModelWithProjection

    unet = {
        "sample_size": 128,
        "block_out_channels": (320, 640, 1280),
        "down_block_types": ("DownBlock2D", "CrossAttnDownBlock2D", "CrossAttnDownBlock2D"),
        "up_block_types": ("CrossAttnUpBlock2D", "CrossAttnUpBlock2D", "UpBlock2D"),
        "transformer_layers_per_block": (1, 2, 10),
        "attention_head_dim": (5, 10, 20),
        "cross_attention_dim": 2048,
        "use_linear_projection": True,
        "addition_embed_type": "text_time",
        "addition_time_embed_dim": 256,
        "projection_class_embeddings_input_dim": 2816,
    }
    file, text_file = "diffusion_pytorch_model.fp16.safetensors", "model.fp16.safetensors"
    write_model(folder / "unet", lambda: UNet2DConditionModel(**unet), "F16", 2_567_463_684, file)
    _write_vae(folder / "vae", 1024, "F16", file)
    _write_clip(folder / "text_encoder", "F16", text_file)
    big = CLIPTextConfig(
        hidden_size=1280, intermediate_size=5120, num_hidden_layers=32, num_attention_heads=20, projection_dim=1280
    )
    write_model(folder / "text_encoder_2", lambda: CLIPTextModelWithProjection(big), "F16", 694_659_840, text_file)
    _write_index(folder, "StableDiffusionXLPipeline")


def _write_vae(folder, sample_size, dtype, file):
    from diffusers import AutoencoderKL

    config = {
        "sample_size": sample_size,
        "block_out_channels": (128, 256, 512, 512),
        "down_block_types": ("DownEncoderBlock2D",) * 4,
        "up_block_types": ("UpDecoderBlock2D",) * 4,
        "layers_per_block": 2,
    }
    write_model(folder, lambda: AutoencoderKL(**config), dtype, 83_653_863, file)


def _write_clip(folder, dtype, file):
    from transformers import CLIPTextConfig, CLIPTextModel

    config = CLIPTextConfig(hidden_size=768, intermediate_size=3072, num_attention_heads=12)
    write_model(folder, lambda: CLIPTextModel(config), dtype, 123_060_480, file)


def _write_index(folder, pipeline):
    parts = {part.name: ["diffusers", "Model"] for part in folder.iterdir()}
    (folder / "model_index.json").write_text(json.dumps({"_class_name": pipeline} | parts))
