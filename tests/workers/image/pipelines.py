"""Small pipelines with random weights, one of each family, saved as real checkpoints are."""

import string

import diffusers
import peft
import torch
import transformers
from diffusers.utils import convert_state_dict_to_diffusers

LETTERS = string.ascii_lowercase + string.digits + string.punctuation
NOISE = {"beta_start": 0.00085, "beta_end": 0.012, "beta_schedule": "scaled_linear", "steps_offset": 1}


def clip_tokenizer():
    """A token for each character."""
    tokens = ["<|startoftext|>", "<|endoftext|>", *LETTERS, *(f"{letter}</w>" for letter in LETTERS)]
    return transformers.CLIPTokenizer(vocab={t: i for i, t in enumerate(tokens)}, merges=[], model_max_length=77)


def clip(projected=False):
    sizes = {"hidden_size": 32, "intermediate_size": 32, "projection_dim": 32, "num_attention_heads": 2}
    config = transformers.CLIPTextConfig(vocab_size=160, num_hidden_layers=2, bos_token_id=0, eos_token_id=1, **sizes)
    return (transformers.CLIPTextModelWithProjection if projected else transformers.CLIPTextModel)(config)


def t5_tokenizer():
    pieces = [(piece, -1.0) for piece in ["<pad>", "</s>", "<unk>", "\u2581", *LETTERS]]
    return transformers.T5Tokenizer(vocab=pieces, extra_ids=0, model_max_length=512)


def t5():
    config = transformers.T5Config(vocab_size=160, d_model=64, d_kv=8, d_ff=32, num_layers=1, num_heads=2)
    return transformers.T5EncoderModel(config)


def vae(channels=4, **config):
    return diffusers.AutoencoderKL(
        down_block_types=["DownEncoderBlock2D"] * 4,
        up_block_types=["UpDecoderBlock2D"] * 4,
        block_out_channels=[8] * 4,
        norm_num_groups=4,
        latent_channels=channels,
        **config,
    )


def unet(**config):
    small = {
        "sample_size": 8,
        "block_out_channels": (16, 32),
        "layers_per_block": 1,
        "norm_num_groups": 8,
        "attention_head_dim": 2,
        "cross_attention_dim": 32,
        "down_block_types": ("DownBlock2D", "CrossAttnDownBlock2D"),
        "up_block_types": ("CrossAttnUpBlock2D", "UpBlock2D"),
    }
    return diffusers.UNet2DConditionModel(**small | config)


def sd(kind=diffusers.StableDiffusionPipeline, parts=None, **denoiser):
    usual = {
        "vae": vae(),
        "unet": unet(**denoiser),
        "text_encoder": clip(),
        "tokenizer": clip_tokenizer(),
        "scheduler": diffusers.PNDMScheduler(skip_prk_steps=True, **NOISE),
        "safety_checker": None,
        "feature_extractor": None,
    }
    return kind(**usual | (parts or {}), requires_safety_checker=False)


def sd_inpainting():
    return sd(diffusers.StableDiffusionInpaintPipeline, in_channels=9)


def lcm():
    """Laid out like the default model, with a safety checker that objects to everything."""
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = transformers.CLIPConfig(text_config=sizes, vision_config=sizes | {"image_size": 32}, projection_dim=8)
    checker = diffusers.pipelines.stable_diffusion.StableDiffusionSafetyChecker(config)
    checker.concept_embeds_weights.fill_(-2)
    parts = {
        "scheduler": diffusers.LCMScheduler(**NOISE),
        "safety_checker": checker,
        "feature_extractor": transformers.CLIPImageProcessor(size={"shortest_edge": 32}, crop_size=32),
    }
    return sd(diffusers.LatentConsistencyModelPipeline, parts, time_cond_proj_dim=16)


def sdxl():
    extra = {"addition_embed_type": "text_time", "addition_time_embed_dim": 8}
    return diffusers.StableDiffusionXLPipeline(
        vae=vae(),
        unet=unet(cross_attention_dim=64, projection_class_embeddings_input_dim=6 * 8 + 32, **extra),
        text_encoder=clip(),
        text_encoder_2=clip(projected=True),
        tokenizer=clip_tokenizer(),
        tokenizer_2=clip_tokenizer(),
        scheduler=diffusers.EulerDiscreteScheduler(timestep_spacing="leading", **NOISE),
    )


def sd3(with_t5=True):
    transformer = diffusers.SD3Transformer2DModel(
        sample_size=8,
        num_layers=2,
        attention_head_dim=8,
        num_attention_heads=4,
        joint_attention_dim=64,
        caption_projection_dim=32,
        pooled_projection_dim=64,
        pos_embed_max_size=16,
    )
    return diffusers.StableDiffusion3Pipeline(
        vae=vae(16, scaling_factor=1.5, shift_factor=0.06),
        transformer=transformer,
        text_encoder=clip(projected=True),
        text_encoder_2=clip(projected=True),
        text_encoder_3=t5() if with_t5 else None,
        tokenizer=clip_tokenizer(),
        tokenizer_2=clip_tokenizer(),
        tokenizer_3=t5_tokenizer() if with_t5 else None,
        scheduler=diffusers.FlowMatchEulerDiscreteScheduler(shift=3.0),
    )


def sd3_without_t5():
    return sd3(with_t5=False)


def flux(guided=True):
    transformer = diffusers.FluxTransformer2DModel(
        num_layers=1,
        num_single_layers=1,
        attention_head_dim=16,
        num_attention_heads=2,
        joint_attention_dim=64,
        pooled_projection_dim=32,
        axes_dims_rope=(4, 4, 8),
        guidance_embeds=guided,
    )
    return diffusers.FluxPipeline(
        vae=vae(16, scaling_factor=0.36, shift_factor=0.12),
        transformer=transformer,
        text_encoder=clip(),
        text_encoder_2=t5(),
        tokenizer=clip_tokenizer(),
        tokenizer_2=t5_tokenizer(),
        scheduler=diffusers.FlowMatchEulerDiscreteScheduler(use_dynamic_shifting=guided),
    )


def flux_schnell():
    return flux(guided=False)


def save_lora(build, folder, seed, with_text_encoder=False):
    torch.manual_seed(seed)
    pipeline = build()

    def layers(model, targets):
        model.add_adapter(peft.LoraConfig(r=4, lora_alpha=4, target_modules=targets, init_lora_weights=False))
        return peft.get_peft_model_state_dict(model)

    part = "unet" if "unet" in pipeline.components else "transformer"
    weights = {f"{part}_lora_layers": layers(getattr(pipeline, part), ["to_q", "to_v"])}
    if with_text_encoder:
        own = layers(pipeline.text_encoder, ["q_proj", "v_proj"])
        weights["text_encoder_lora_layers"] = convert_state_dict_to_diffusers(own)
    pipeline.save_lora_weights(folder, **weights)
