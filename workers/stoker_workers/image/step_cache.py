"""diffusers' step caches, which skip parts of the denoiser where two steps differ little."""

from typing import Any

from diffusers import hooks
from diffusers.models.cache_utils import CacheMixin

from stoker_schemas.config_loader import ConfigError
from stoker_workers.image.families import FLUX, SD3, Family
from stoker_workers.image.settings import ImageSettings

# `first_block` fails on SD3, whose last block returns no text states.
_FAMILIES: dict[str | None, tuple[Family, ...]] = {"first_block": (FLUX,), "taylorseer": (SD3, FLUX)}


class CachedDenoiser:
    """It serves one image at a time."""

    def __init__(self, denoiser: Any, family: Family, settings: ImageSettings) -> None:
        if family not in (families := _FAMILIES[settings.step_cache]):
            fitting = f"{settings.step_cache} is for {' and '.join(one.name for one in families)}"
            raise ConfigError(f"engine.step_cache: {fitting}, and this model is of family {family.name}.")
        self._denoiser = denoiser
        if settings.step_cache == "first_block":
            hooks.apply_first_block_cache(denoiser, hooks.FirstBlockCacheConfig(settings.step_cache_threshold))
        else:
            config = hooks.TaylorSeerCacheConfig(settings.step_cache_interval, taylor_factors_dtype=denoiser.dtype)
            hooks.apply_taylorseer_cache(denoiser, config)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        # Of the six pipelines, only one does this itself. SD3's denoiser lacks the mixin, though its hooks work.
        with CacheMixin.cache_context(self._denoiser, "cond"):
            return self._denoiser(*args, **kwargs)

    def forget(self) -> None:
        CacheMixin._reset_stateful_cache(self._denoiser)
