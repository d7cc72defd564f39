"""Finds the files of a pipeline and of its adapters. Everything here blocks."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

from stoker_schemas.config_loader import ConfigError
from stoker_schemas.model_config import ModelConfig
from stoker_workers.image.families import family_of
from stoker_workers.image.settings import ImageSettings
from stoker_workers.weights import Weights, download, fetch

Say = Callable[[str], None]

INDEX = "model_index.json"
_LIBRARIES = (None, "diffusers", "transformers", "stable_diffusion")


def fetch_pipeline(config: ModelConfig, settings: ImageSettings, say: Say) -> Weights:
    """A repository holds its weights several times over, in variants and single files. This takes one set."""
    if Path(config.source).is_absolute():
        return fetch(config, say)
    folder = download(config, [INDEX], (), say)
    family_of(index := read_index(folder, config.source))
    # So that every part comes from one commit, even if the branch moves meanwhile.
    config = config.model_copy(update={"revision": folder.name})
    parts = [name for name, used in parts_of(index, settings).items() if used]
    download(config, [f"{part}/*.{ending}" for part in parts for ending in ("json", "txt", "model")], (), say)
    lacking = [part for part in parts if (folder / part / "config.json").exists()]
    for ending in ("safetensors", "bin"):
        if settings.variant and lacking:
            pattern = f"*.{settings.variant}*.{ending}"
            download(config, [f"{part}/{pattern}" for part in lacking], (), say)
            lacking = [part for part in lacking if not any((folder / part).glob(pattern))]
        if lacking:
            download(config, [f"{part}/*.{ending}" for part in lacking], [f"*.*.{ending}"], say)
            lacking = [part for part in lacking if not any((folder / part).glob(f"*.{ending}"))]
    return Weights(folder, folder.name)


def read_index(folder: Path, source: str) -> dict[str, Any]:
    try:
        index = dict(json.loads((folder / INDEX).read_bytes()))
    except FileNotFoundError:
        raise ConfigError(f"{source} is not a diffusers pipeline: it has no {INDEX}.") from None
    except (ValueError, TypeError) as error:
        raise ConfigError(f"The {INDEX} of {source} cannot be read: {error}.") from None
    for part, value in index.items():
        # Diffusers would import whatever is named here.
        if isinstance(value, list) and not part.startswith("_") and value[0] not in _LIBRARIES:
            raise ConfigError(f"The {part} of {source} needs the code of {value[0]!r}, which Stoker does not load.")
    return index


def parts_of(index: dict[str, Any], settings: ImageSettings) -> dict[str, bool]:
    """The pipeline's components, and whether each is to be loaded."""
    unwanted = {"image_encoder"} | (set() if settings.safety_checker else {"safety_checker"})
    return {
        name: value[0] is not None and name not in unwanted
        for name, value in index.items()
        if isinstance(value, list) and not name.startswith("_")
    }


def split_adapter(source: str) -> tuple[str, str]:
    """Its folder or repository, and its file there, which is empty if it names none."""
    place = Path(source)
    if place.is_absolute():
        return (str(place.parent), place.name) if place.is_file() else (source, "")
    return "/".join(place.parts[:2]), "/".join(place.parts[2:])


def fetch_adapter(source: str, say: Say) -> Path:
    """The weights of a LoRA: a file, a folder or hub repository that has just one, or `owner/repository/file`."""
    place = Path(source)
    if not place.is_absolute():
        repository, file = split_adapter(source)
        allow, ignore = ([file], []) if file else (["*.safetensors"], ["*/*"])
        place = download(ModelConfig(source=repository), allow, ignore, say) / file
    found = [place] if place.is_file() else sorted(place.glob("*.safetensors"))
    if not found:
        raise ConfigError(f"There is no .safetensors file at {source}.")
    if len(found) > 1:
        raise ConfigError(f"{source} has several files. Name one, as in {source}/{found[0].name}.")
    return found[0]
