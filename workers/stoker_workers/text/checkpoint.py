"""Reads a checkpoint's small files, in transformers' format or in Mistral's own."""

import json
from pathlib import Path
from typing import Any

from stoker_schemas.config_loader import ConfigError
from stoker_schemas.model_config import ModelConfig
from stoker_workers import weights

_IMAGE_PROCESSOR_FILES = ("preprocessor_config.json", "processor_config.json")


def setting(folder: Path, key: str, *files: str) -> Any:
    """From the first of these files that has it."""
    for file in map(folder.joinpath, files):
        if file.exists() and (value := json.loads(file.read_bytes()).get(key)) is not None:
            return value
    return None


def load_tokenizer(folder: Path, trust_remote_code: bool = False) -> Any:
    """Always one of transformers', since the API and the rules need its `tokenizers` form."""
    from transformers import AutoTokenizer

    if _has_only_tekken(folder):
        return _converted_tekken(folder / "tekken.json")
    # Mistral published some tokenizer.json files that split words otherwise than the model was trained on.
    mended = {"fix_mistral_regex": True} if (folder / "tekken.json").exists() else {}
    try:
        return AutoTokenizer.from_pretrained(
            folder, trust_remote_code=trust_remote_code, mistral_format=False, **mended
        )
    except (OSError, ValueError) as error:
        raise ConfigError(f"The model's tokenizer cannot be loaded: {error}") from error


def format_arguments(folder: Path, config: ModelConfig) -> dict[str, Any]:
    """Tells vLLM which files to read. Left alone, it takes Mistral's format wherever it sees a file of it."""
    names = [path.name for path in folder.iterdir()]
    arguments: dict[str, Any] = {}
    if any(map(weights.is_mistral_format, names)):
        chosen = any(map(weights.is_mistral_format, weights.weight_files(names)))
        file_format = "mistral" if chosen or weights.asks_for_mistral_format(config) else "hf"
        arguments = {"config_format": file_format, "load_format": file_format, "tokenizer_mode": file_format}
        if file_format == "mistral" and not (folder / "tekken.json").exists():
            arguments["tokenizer_mode"] = "auto"
    if _has_only_tekken(folder):
        arguments["tokenizer_mode"] = "mistral"
    has_processor = any(name in names for name in _IMAGE_PROCESSOR_FILES)
    if arguments.get("tokenizer_mode") == "mistral" or ("tekken.json" in names and not has_processor):
        # Only transformers' image processors take a prompt that a chat template has written.
        arguments["language_model_only"] = True
    return arguments


def _has_only_tekken(folder: Path) -> bool:
    return (folder / "tekken.json").exists() and not (folder / "tokenizer.json").exists()


def _converted_tekken(file: Path) -> Any:
    """With the checkpoint's chat template, or else the one that Mistral's library writes for this tokenizer."""
    from transformers.integrations.mistral import convert_tekken_tokenizer

    tokenizer = convert_tekken_tokenizer(str(file))
    # The conversion leaves this off, and a plain prompt needs it.
    tokenizer.add_bos_token = True
    return tokenizer
