"""Runs a model over a text once, and keeps what the chosen layers show. Everything here blocks."""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from stoker_schemas.config_loader import ConfigError

_FINAL_NORMS = ("norm", "ln_f", "final_layernorm", "final_layer_norm", "norm_f")
_ROWS_AT_ONCE = 128


@dataclass
class Recording:
    """All on the host, by layer."""

    last: Tensor = field(default_factory=torch.Tensor)
    """The final hidden states, after their norm."""
    embeddings: Tensor = field(default_factory=torch.Tensor)
    hidden_states: dict[int, Tensor] = field(default_factory=dict)
    attention: dict[int, Tensor] = field(default_factory=dict)


class Layers:
    def __init__(self, model: Any) -> None:
        self._model, self._decoder = model, model.get_decoder()
        self.shape = model.config.get_text_config()
        lists = (part for part in self._decoder.children() if isinstance(part, nn.ModuleList))
        blocks = next((part for part in lists if len(part) == self.shape.num_hidden_layers), None)
        norm = next(filter(None, (getattr(self._decoder, name, None) for name in _FINAL_NORMS)), None)
        if blocks is None or norm is None:
            raise ConfigError(f"inspect: The layers of a {self.shape.model_type} model cannot be found.")
        self._blocks, self._norm = blocks, norm

    def attention_of(self, layer: int) -> nn.Module | None:
        return next((part for part in self._blocks[layer].children() if "Attention" in type(part).__name__), None)

    def record(
        self, inputs: dict[str, Any], hidden: list[int], attention: list[int], on_layer: Callable[[int], None]
    ) -> Recording:
        """`on_layer` may raise to stop. transformers' own outputs would hold every layer's, however few are wanted."""
        recording = Recording()

        def keep_embeddings(_block: Any, args: Any, kwargs: Any) -> None:
            recording.embeddings = (args[0] if args else kwargs["hidden_states"])[0].cpu()

        def keep_output(layer: int, _block: Any, _args: Any, output: Any) -> None:
            if layer in hidden:
                recording.hidden_states[layer] = (output[0] if isinstance(output, tuple) else output)[0].cpu()
            on_layer(layer)

        def keep_attention(layer: int, _part: Any, _args: Any, output: Any) -> None:
            recording.attention[layer] = output[1][0].cpu()

        def keep_last(_norm: Any, _args: Any, output: Any) -> None:
            recording.last = output[0].cpu()

        # Only eager attention has weights to show, or caps its scores.
        is_eager = attention or getattr(self.shape, "attn_logit_softcapping", None) or not self._model._supports_sdpa
        self._model.set_attn_implementation("eager" if is_eager else "sdpa")
        with contextlib.ExitStack() as hooks:
            hooks.enter_context(self._blocks[0].register_forward_pre_hook(keep_embeddings, with_kwargs=True))
            hooks.enter_context(self._norm.register_forward_hook(keep_last))
            for layer, block in enumerate(self._blocks):
                hooks.enter_context(block.register_forward_hook(partial(keep_output, layer)))
                if layer in attention and (part := self.attention_of(layer)):
                    hooks.enter_context(part.register_forward_hook(partial(keep_attention, layer)))
            self._model(**inputs, use_cache=False, logits_to_keep=1)
        return recording

    def normed(self, states: Tensor) -> Tensor:
        return self._norm(states.to(self._model.device)).cpu()

    def logits(self, states: Tensor) -> Iterator[Tensor]:
        """Some rows at a time. They take the place of one token's, so any scale or cap after the head applies too."""
        device, head = self._model.device, self._model.get_output_embeddings()
        for rows in states.split(_ROWS_AT_ONCE):
            with head.register_forward_pre_hook(lambda *_, rows=rows: (rows[None].to(device),)):
                logits = self._model(torch.zeros(1, 1, dtype=torch.long, device=device), use_cache=False).logits
            yield logits[0].float()
