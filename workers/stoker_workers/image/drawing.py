"""One image in the making: a call of diffusers' pipeline that pauses whenever it needs the denoiser."""

from collections.abc import Callable
from typing import Any

import torch
from greenlet import getcurrent, greenlet

from stoker_workers.image.passes import Call


class Denoiser:
    """Stands in for the real one in a drawing's pipeline."""

    def __init__(self, real: Any) -> None:
        self._real = real
        self.skips = 0
        """This many calls are answered with zeros."""
        self.output_shape: list[int] = []

    def __getattr__(self, name: str) -> Any:
        return getattr(self._real, name)

    def __call__(self, *args: Any, **kwargs: Any) -> tuple[Any]:
        call = Call(args, kwargs)
        if self.skips:
            self.skips -= 1
            return (call.latents.new_zeros(self.output_shape),)
        caller = getcurrent().parent
        assert caller
        output = caller.switch(call)
        self.output_shape = list(output.shape)
        return (output,)


class Drawing:
    """One thread makes every call."""

    def __init__(self, run: Callable[[], Any], seed: int, on_gpu: bool) -> None:
        self._greenlet = greenlet(run)
        # SD3 and Flux give their schedulers no generator, so each drawing has its own state of the global ones.
        self._generators = [torch.default_generator]
        if on_gpu:
            self._generators.append(torch.cuda.default_generators[torch.cuda.current_device()])
        self._random_states = [generator.manual_seed(seed).get_state() for generator in self._generators]

    def advance(self, *output: Any) -> Any:
        """Go on, with the denoiser's output unless this is the start. Returns the next `Call`, or what `run` does."""
        for generator, state in zip(self._generators, self._random_states, strict=True):
            generator.set_state(state)
        answer = self._greenlet.switch(*output)
        self._random_states = [generator.get_state() for generator in self._generators]
        return answer

    def abandon(self) -> None:
        self._greenlet.throw()
