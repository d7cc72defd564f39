"""Makes one pass of the denoiser for the calls of several images."""

from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import torch

# Flux's positions, which follow from the sizes.
_SAME_FOR_ALL_ROWS = ("txt_ids", "img_ids")


class Call(NamedTuple):
    """A pipeline's call of its denoiser. With guidance, it has two rows."""

    args: tuple[Any, ...]
    kwargs: dict[str, Any]

    @property
    def latents(self) -> Any:
        return self.args[0] if self.args else self.kwargs["hidden_states"]

    @property
    def signature(self) -> Hashable:
        """Calls can share a pass if theirs are equal."""
        return _describe(self.args), _describe(self.kwargs)


def run_together(denoiser: Any, calls: Sequence[Call]) -> list[Any]:
    """Each call's output."""
    if len(calls) == 1:
        return [denoiser(*calls[0].args, **calls[0].kwargs)[0]]
    rows, device = [len(call.latents) for call in calls], calls[0].latents.device

    def merge(values: Sequence[Any]) -> Any:
        if isinstance(first := values[0], dict):
            shared = {name: value for name, value in first.items() if name in _SAME_FOR_ALL_ROWS}
            return {name: merge([one[name] for one in values]) for name in first.keys() - shared} | shared
        if not torch.is_tensor(first):
            return first
        # A UNet is given one timestep for all of a call's rows.
        return torch.cat(
            [one.to(device).expand(count, *one.shape[1:]) for one, count in zip(values, rows, strict=True)]
        )

    args = map(merge, zip(*(call.args for call in calls), strict=True))
    return list(denoiser(*args, **merge([call.kwargs for call in calls]))[0].split(rows))


def _describe(value: Any) -> Hashable:
    if isinstance(value, dict):
        return tuple((name, _describe(value[name])) for name in sorted(value))
    if isinstance(value, tuple):
        return tuple(map(_describe, value))
    return tuple(value.shape[1:]) if torch.is_tensor(value) else repr(value)
