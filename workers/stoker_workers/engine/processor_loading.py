"""Makes transformers' processors for sound and pictures use the tokenizer that vLLM has loaded.

Left alone, each of vLLM's processes loads that tokenizer again and copies it, which is half of a small model's start.
"""

import functools
from typing import Any

from transformers import ProcessorMixin
from vllm.multimodal.processing.context import InputProcessingContext

_vllms_get_hf_processor = InputProcessingContext.get_hf_processor
_transformers_load_tokenizer = vars(ProcessorMixin)["_load_tokenizer_from_pretrained"].__func__


def install() -> None:
    InputProcessingContext.get_hf_processor = _get_hf_processor
    ProcessorMixin._load_tokenizer_from_pretrained = classmethod(_load_tokenizer)


def _load_tokenizer(processor_class: type, name: str, *args: Any, **options: Any) -> Any:
    """One that is given would replace the loaded one anyway."""
    if options.get(name) is not None:
        return options[name]
    return _transformers_load_tokenizer(processor_class, name, *args, **options)


def _get_hf_processor(context: InputProcessingContext, *args: Any, **options: Any) -> Any:
    config = context.model_config
    # An operator's settings may change the processor. vLLM's own options are passed again to each call of it.
    if config.hf_config.model_type != "whisper" or config.get_multimodal_config().mm_processor_kwargs:
        return _vllms_get_hf_processor(context, *args, **options)
    return _whispers_processor(config.model, context.tokenizer)


@functools.cache
def _whispers_processor(folder: str, tokenizer: Any) -> Any:
    """It has only two parts, so it needs none of vLLM's trial load."""
    from transformers import WhisperFeatureExtractor, WhisperProcessor

    return WhisperProcessor(WhisperFeatureExtractor.from_pretrained(folder), tokenizer)
