"""Whisper's decoding rules, as one batched function of logits that vLLM and the beam search share."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import torch

from stoker_workers.text.rules.upload import upload

NEVER = float("-inf")
PADDING = -1


@dataclass(frozen=True)
class Rules:
    """The prompt ends at the start token, and the header (language, task, timestamp mode) is written as output.

    So one pass over a window also detects its language and tells how likely it is to hold no speech.
    """

    header: tuple[tuple[int, ...], ...]
    """The tokens to choose from at each of the first steps."""
    end: int
    no_speech: int
    first_timestamp: int
    timestamps: bool
    max_initial_timestamp: int
    suppressed: tuple[int, ...]
    suppressed_at_first: tuple[int, ...]
    repetition_penalty: float = 1.0
    no_repeat_ngram_size: int = 0
    suppressed_after_first: tuple[int, ...] = ()
    """With timestamps, the text starts at the second token."""

    def apply(self, logits: torch.Tensor, written: torch.Tensor, any_first: bool) -> torch.Tensor:
        """Returns log-probabilities, and may overwrite `logits`. Nothing here waits for the device.

        `written` has each row's output so far, padded on the left. A row's first token is always the likeliest
        one, and its score is the log-probability of no speech instead: vLLM has no other way to hand that back.
        """
        count = (written != PADDING).sum(1)
        no_speech = logits[:, self.no_speech] - logits.logsumexp(1) if any_first else None
        if self.repetition_penalty != 1:
            self._penalize(logits, written)
        if 0 < self.no_repeat_ngram_size <= written.shape[1]:
            self._ban_repeats(logits, written)
        logits += _masks(self, logits.shape[1], logits.device)[count.clamp(max=len(self.header) + 2)]
        if self.timestamps:
            self._pair_timestamps(logits, written, count - len(self.header))
        scores = logits.log_softmax(1)
        if no_speech is None:
            return scores
        only_best = torch.full_like(scores, NEVER).scatter_(1, scores.argmax(1, keepdim=True), no_speech[:, None])
        return torch.where((count == 0)[:, None], only_best, scores)

    def _text_only(self, tokens: torch.Tensor, wanted: torch.Tensor | bool = True) -> torch.Tensor:
        """Points every other entry at a token that the masks rule out anyway."""
        return tokens.where((tokens >= 0) & (tokens < self.end) & wanted, self.no_speech)

    def _penalize(self, logits: torch.Tensor, written: torch.Tensor) -> None:
        tokens, penalty = self._text_only(written), self.repetition_penalty
        scores = logits.gather(1, tokens)
        logits.scatter_(1, tokens, torch.where(scores < 0, scores * penalty, scores / penalty))

    def _ban_repeats(self, logits: torch.Tensor, written: torch.Tensor) -> None:
        runs = written.unfold(1, self.no_repeat_ngram_size, 1)
        same_start = (runs[:, :, :-1] == runs[:, -1:, 1:]).all(2)
        logits.scatter_(1, self._text_only(runs[:, :, -1], same_start), NEVER)

    def _pair_timestamps(self, logits: torch.Tensor, written: torch.Tensor, count: torch.Tensor) -> None:
        """Each phrase lies between two timestamps, which never run backwards."""
        first, times = self.first_timestamp, logits[:, self.first_timestamp :]
        after_time = written[:, -1] >= first
        opened = after_time & ((written[:, -2] >= first) | (count == 1))
        closed = after_time & ~opened
        earliest = (written.amax(1) - first + ~closed).masked_fill(opened, times.shape[1])
        times.masked_fill_(torch.arange(times.shape[1], device=times.device) < earliest[:, None], NEVER)
        rival = torch.where(closed, logits[:, self.end], logits[:, :first].amax(1))
        # Probability is spread over neighbouring timestamps, so they compete with the best text as one.
        time_is_due = times.logsumexp(1) > rival
        logits[:, : self.end] += torch.where(closed | time_is_due, NEVER, 0.0)[:, None]
        logits[:, self.end].masked_fill_(time_is_due, NEVER)


def padded(outputs: Sequence[Sequence[int]], device: torch.device) -> torch.Tensor:
    width = max(2, *map(len, outputs))
    return upload([[PADDING] * (width - len(output)) + list(output) for output in outputs], device)


# Each entry takes 1.2 MiB of the device.
@lru_cache(32)
def _masks(rules: Rules, size: int, device: torch.device) -> torch.Tensor:
    """A row to add for each step of the header, one for each of the two steps after it, and one for all the others."""
    masks = torch.full((len(rules.header) + 3, size), NEVER)
    for mask, tokens in zip(masks, rules.header, strict=False):
        mask[list(tokens)] = 0
    opening, second, later = masks[-3:]
    later[: rules.end + 1] = 0
    later[list(rules.suppressed)] = NEVER
    if rules.timestamps:
        later[rules.first_timestamp :] = 0
        opening[rules.first_timestamp : rules.first_timestamp + rules.max_initial_timestamp + 1] = 0
    else:
        opening.copy_(later)
        opening[list(rules.suppressed_at_first)] = NEVER
    second.copy_(later)
    second[list(rules.suppressed_after_first)] = NEVER
    return upload(masks, device)
