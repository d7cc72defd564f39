"""Beam search over one window. vLLM would run the encoder again for every beam at every step."""

from typing import Any

import torch

from stoker_workers.whisper.passes import Pass, Written
from stoker_workers.whisper.rules import NEVER, padded
from stoker_workers.whisper.side_model import SideModel


async def search(side_model: SideModel, asked: Pass, width: int) -> Written:
    """Ends once `width` beams have, and returns the one with the best mean score."""
    state = _Search(side_model, asked, width)
    while state.beams and len(state.ended) < width and len(state.beams[0].tokens) < asked.most:
        await side_model.run(state.step)
        best = (state.beams or state.ended)[0].tokens
        asked.on_step(best[0])
        asked.on_tokens(best)
    candidates = [*state.ended, *state.beams][: max(width, len(state.ended))]
    return max(candidates, key=lambda beam: _total(beam) / max(1, len(beam.tokens) - len(asked.rules.header)))


def _total(beam: Written) -> float:
    return sum(beam.scores[1:])


class _Search:
    def __init__(self, side_model: SideModel, asked: Pass, width: int) -> None:
        self._side_model, self._asked, self._width = side_model, asked, width
        self.beams = [Written([], [])]
        self.ended: list[Written] = []
        self._cache: Any = None

    def step(self) -> None:
        device, rules, first = self._side_model.device, self._asked.rules, self._cache is None
        scores = rules.apply(self._logits(), padded([beam.tokens for beam in self.beams], device), first)
        totals = scores + torch.tensor([_total(beam) for beam in self.beams], device=device)[:, None]
        # Each beam can end in one way only, so twice the width leaves enough that go on.
        best = totals.flatten().topk(2 * self._width).indices
        beams: list[Written] = []
        parents: list[int] = []
        for place, score in zip(best.tolist(), scores.flatten()[best].tolist(), strict=True):
            if score == NEVER or len(beams) == self._width:
                break
            parent, token = divmod(place, scores.shape[1])
            beam = Written([*self.beams[parent].tokens, token], [*self.beams[parent].scores, score])
            if token == rules.end:
                self.ended.append(beam)
            else:
                beams.append(beam)
                parents.append(parent)
        self.beams = beams
        if parents:
            self._follow(torch.tensor(parents, device=device))

    def _logits(self) -> torch.Tensor:
        model = self._side_model.model
        if self._cache is None:
            self._encoded = self._side_model.encode(self._asked.features)
        tokens = [beam.tokens[-1:] or self._asked.prompt for beam in self.beams]
        output = model.model.decoder(
            input_ids=torch.tensor(tokens, device=self._side_model.device),
            encoder_hidden_states=self._encoded,
            past_key_values=self._cache,
            use_cache=True,
        )
        self._cache = output.past_key_values
        return model.proj_out(output.last_hidden_state[:, -1]).float()

    def _follow(self, parents: torch.Tensor) -> None:
        self._cache.self_attention_cache.reorder_cache(parents)
        # All beams hear the same sound, so they share one copy of its keys and values.
        for layer in self._cache.cross_attention_cache.layers:
            layer.keys, layer.values = (kv[:1].expand(len(parents), -1, -1, -1) for kv in (layer.keys, layer.values))
