"""Penalties and token rules, applied to the best few tokens of one beam as transformers applies them to all."""

import math
from collections import defaultdict
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from stoker_workers.beam.plan import Plan, Prefix
from stoker_workers.beam.spelling import Spelling

Tokens = NDArray[np.integer]


class Likeliest(NamedTuple):
    """What the model says of one prefix: its likeliest next tokens, best first."""

    tokens: Tokens
    logprobs: NDArray[np.floating]


class Offer(NamedTuple):
    """The tokens that a beam may go on with, best first."""

    tokens: Tokens
    scores: NDArray[np.float64]
    ceiling: float
    """No token that the model was not asked for scores above this."""
    forced: bool = False


class Rules:
    def __init__(self, plan: Plan, spelling: Spelling) -> None:
        self._plan, self._spelling = plan, spelling
        self._prompt = np.array(plan.prompt)
        self._in_prompt = self._mask(plan.prompt)
        # By the length of a bad run's opening, and then by that opening: the tokens that would complete it.
        self._completions: dict[int, dict[Prefix, list[int]]] = defaultdict(dict)
        for *opening, last in plan.bad_sequences:
            self._completions[len(opening)].setdefault(tuple(opening), []).append(last)
        self._prompt_end = tuple(plan.prompt[-max(self._completions, default=0) - 1 :])
        self._never = self._mask(plan.suppress_tokens + self._completions.pop(0, {}).get((), []))

    def offer(self, prefix: Prefix, likeliest: Likeliest) -> Offer:
        plan = self._plan
        if forced := self._forced(len(prefix)):
            return Offer(np.unique(forced), np.zeros(len(set(forced))), -math.inf, forced=True)
        tokens, scores = likeliest.tokens, likeliest.logprobs.astype(np.float64)
        if math.isnan(scores.max()):
            raise FloatingPointError("The model's scores are not numbers. Its dtype may be too narrow.")
        ceiling = float(scores[-1]) * min(plan.repetition_penalty, 1) if len(tokens) < plan.vocab_size else -math.inf

        allowed = ~self._never[tokens] & (scores > -math.inf)
        if banned := self._banned(prefix):
            allowed &= ~np.isin(tokens, banned)
        if plan.is_healing(prefix):
            allowed &= np.isin(tokens, plan.heal_choices[len(prefix)])
            if not allowed.any():
                # What was typed stays, even if a rule bans it.
                allowed = tokens == plan.healed[len(prefix)]
        tokens, scores = tokens[allowed], scores[allowed]
        if plan.repetition_penalty != 1:
            scores *= self.weights(prefix, tokens)
            order = np.argsort(-scores, kind="stable")
            tokens, scores = tokens[order], scores[order]

        if (count := self._narrowed(scores)) <= len(scores):
            tokens, scores = tokens[:count], scores[:count]
            ceiling = -math.inf if scores[-1] >= ceiling else ceiling
        if self._spelling.ends_at_space(prefix):
            # Otherwise one word would fill the shortlist, once for each word that might follow it.
            repeats = np.flatnonzero(list(map(self._spelling.opens_with_space, tokens.tolist())))[1:]
            tokens, scores = np.delete(tokens, repeats), np.delete(scores, repeats)
        # Other groups can push down no more tokens than there are beams, so the rest are out of reach.
        reach = plan.shortlist + plan.num_beams
        return Offer(tokens[:reach], scores[:reach], ceiling)

    def weights(self, prefix: Prefix, tokens: Tokens) -> NDArray[np.float64] | float:
        """What the repetition penalty multiplies each token's score by."""
        if self._plan.repetition_penalty == 1:
            return 1.0
        return np.where(self._in_prompt[tokens] | np.isin(tokens, prefix), self._plan.repetition_penalty, 1.0)

    def _forced(self, length: int) -> list[int]:
        plan = self._plan
        if plan.forced_eos_token_id and length == plan.most - 1:
            return plan.forced_eos_token_id
        return [plan.forced_bos_token_id] if plan.forced_bos_token_id is not None and length == 0 else []

    def _banned(self, prefix: Prefix) -> list[int]:
        plan = self._plan
        banned = list(plan.endings) if len(prefix) < plan.least else []
        if len(prefix) == (plan.forced_bos_token_id is not None):
            banned += plan.begin_suppress_tokens
        for length, completions in self._completions.items():
            banned += completions.get((self._prompt_end + prefix[-length:])[-length:], ())
        if size := plan.no_repeat_ngram_size:
            banned += _repeats(np.concatenate([self._prompt, np.array(prefix, int)]), size)
        return banned

    def _narrowed(self, scores: NDArray[np.float64]) -> int:
        """How many tokens `top_k` and `top_p` keep; more than there are if neither is reached."""
        count = self._plan.top_k or len(scores) + 1
        if self._plan.top_p < 1:
            count = min(count, int(np.exp(scores).cumsum().searchsorted(self._plan.top_p)) + 1)
        return count

    def _mask(self, tokens: list[int]) -> NDArray[np.bool_]:
        mask = np.zeros(self._plan.vocab_size, bool)
        # A vision model's image tokens may lie outside what it can write.
        mask[[token for token in tokens if token < len(mask)]] = True
        return mask


def _repeats(sequence: Tokens, size: int) -> list[int]:
    """The tokens that would complete a run of `size` that is already in the sequence."""
    ends = np.arange(size - 1, len(sequence))
    for back in range(1, size):
        if not len(ends):
            break
        ends = ends[sequence[ends - back] == sequence[-back]]
    return [int(token) for token in sequence[ends]]
