"""An image between two steps: enough for another worker to go on with it.

That worker runs the pipeline from its start with no denoiser, which brings the scheduler's counters and the random
generators to the same place. Then it puts in the latents, and those that the scheduler remembers.
"""

import base64
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Self

import torch
from safetensors.torch import load, save

from stoker_schemas.codec import Json

_LATENTS = "latents"


@dataclass(frozen=True)
class Snapshot:
    recipe: str
    """A digest of all that decides the image."""
    passes: int
    output_shape: list[int]
    """Of the denoiser."""
    tensors: dict[str, Any]

    @classmethod
    def take(cls, recipe: str, passes: int, output_shape: list[int], latents: Any, scheduler: Any) -> Self:
        tensors = {name: holder[key] for name, holder, key in _remembered(scheduler, latents)} | {_LATENTS: latents}
        copies = {name: tensor.clone(memory_format=torch.contiguous_format) for name, tensor in tensors.items()}
        return cls(recipe, passes, output_shape, copies)

    @classmethod
    def from_json(cls, stored: Json) -> Self:
        return cls(
            stored["recipe"], stored["passes"], stored["output_shape"], load(base64.b64decode(stored["tensors"]))
        )

    def to_json(self) -> Json:
        tensors = base64.b64encode(save(self.tensors)).decode()
        return {"recipe": self.recipe, "passes": self.passes, "output_shape": self.output_shape, "tensors": tensors}

    @property
    def bytes(self) -> int:
        return sum(tensor.nbytes for tensor in self.tensors.values())

    def restore(self, latents: Any, scheduler: Any) -> Any:
        """Returns the latents to go on with, in place of these."""
        for name, holder, key in list(_remembered(scheduler, latents)):
            holder[key] = self.tensors[name].to(latents.device)
        return self.tensors[_LATENTS].to(latents.device)


def _remembered(scheduler: Any, latents: Any) -> Iterator[tuple[str, Any, Any]]:
    """Where the scheduler keeps earlier latents or outputs: each one's name, its container and its key there."""
    attributes = vars(scheduler)
    for name, value in attributes.items():
        holder, keys = (value, range(len(value))) if isinstance(value, list) else (attributes, [name])
        for key in keys:
            if torch.is_tensor(holder[key]) and holder[key].shape == latents.shape:
                yield f"{name}.{key}", holder, key
