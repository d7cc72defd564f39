"""Beam search as pure logic: it names the prefixes that it needs scored, and is told their likeliest next tokens.

A step is taken only once no token that was left out could have changed it. Otherwise the search asks again, deeper.
"""

import math
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from stoker_schemas.codec import Json
from stoker_workers.beam.plan import Beam, Plan, Prefix
from stoker_workers.beam.rules import Likeliest, Offer, Rules
from stoker_workers.beam.spelling import Decode, Spelling

_SPARE_TOKENS = 8
_DEEPER = 8


class DeadEnd(Exception):
    """The rules leave no beam a token to go on with, and none has ended."""


class Group(NamedTuple):
    live: list[Beam]
    """Best first, and empty once the group has stopped."""
    ended: list[Beam]


class Search:
    wanted: list[Prefix]
    """The prefixes to score next. Empty once the search is over."""

    def __init__(self, plan: Plan, decode: Decode, state: Json | None = None) -> None:
        self.plan, self.spelling = plan, Spelling(plan, decode)
        self._rules = Rules(plan, self.spelling)
        self._least_depth = min(plan.vocab_size, 2 * plan.num_beams + len(plan.endings) + _SPARE_TOKENS)
        self._depth = self._least_depth
        self._settle(0, [Group([Beam((), 0.0)], []) for _ in range(plan.num_beam_groups)])
        if state:
            self.restore(state)

    @property
    def depth(self) -> int:
        """How many tokens to give for each prefix. Those that may end a word are anywhere in the order."""
        return self.plan.vocab_size if any(map(self.plan.is_healing, self.wanted)) else self._depth

    def state(self) -> Json:
        return {"steps": self.steps, "groups": [[[*map(list, beams)] for beams in group] for group in self._groups]}

    def restore(self, state: Json) -> None:
        def beams(rows: list[list[Any]]) -> list[Beam]:
            return [Beam(tuple(tokens), *rest) for tokens, *rest in rows]

        self._settle(state["steps"], [Group(beams(live), beams(ended)) for live, ended in state["groups"]])

    def best(self, count: int) -> list[Beam]:
        """Ended and live beams alike, as they score now."""
        return self._ranked(beam for group in self._groups for beam in (*group.ended, *group.live))[:count]

    def feed(self, answers: Mapping[Prefix, Likeliest]) -> None:
        """Take the answers for all of `wanted`."""
        self._offers |= {prefix: self._rules.offer(prefix, likeliest) for prefix, likeliest in answers.items()}
        groups: list[Group] = []
        taken: list[int] = []
        for group in self._groups:
            if group.live:
                live, ended, floor = self._choose(group.live, taken)
                if unsure := [b.tokens for b in group.live if b.logprob + self._offers[b.tokens].ceiling > floor]:
                    self.wanted, self._depth = unsure, min(self.plan.vocab_size, self._depth * _DEEPER)
                    return
                taken += [beam.tokens[-1] for beam in live]
                group = self._close(live, ended, group.ended)
            groups.append(group)
        if not any(group.live or group.ended for group in groups):
            raise DeadEnd
        self._settle(self.steps + 1, groups)
        # What made one step need more tokens tends to last a while.
        self._depth = max(self._least_depth, self._depth * 15 // 16)

    def _settle(self, steps: int, groups: list[Group]) -> None:
        self.steps, self._groups = steps, groups
        self.wanted = list(dict.fromkeys(beam.tokens for group in groups for beam in group.live))
        self._offers: dict[Prefix, Offer] = {}

    def _choose(self, parents: list[Beam], taken: list[int]) -> tuple[list[Beam], list[Beam], float]:
        """A group's new live beams, those that end here, and the log-probability that a token had to beat."""
        plan, size = self.plan, self.plan.group_size
        offers = [self._offers[parent.tokens].tokens for parent in parents]
        totals = np.concatenate([self._totals(parent, taken) for parent in parents])
        order = np.argsort(-totals, kind="stable")[: plan.shortlist]
        origins = np.repeat(np.arange(len(parents)), [len(tokens) for tokens in offers])
        candidates = (column[order].tolist() for column in (origins, np.concatenate(offers), totals))
        live: list[Beam] = []
        ended: list[Beam] = []
        for rank, (origin, token, total) in enumerate(zip(*candidates, strict=True), 1):
            tokens = (*parents[origin].tokens, token)
            if not (reason := plan.endings.get(token) or (self.spelling.stops(tokens) and "stop")):
                live.append(Beam(tokens, total))
            elif rank <= size:
                ended.append(Beam(tokens, total, reason))
            if len(live) == size or rank == plan.shortlist:
                return live, ended, total
        return live, ended, -math.inf

    def _totals(self, parent: Beam, taken: list[int]) -> NDArray[np.float64]:
        offer = self._offers[parent.tokens]
        totals = offer.scores + parent.logprob
        if taken and not offer.forced:
            times = (offer.tokens[:, None] == taken).sum(axis=1)
            totals -= self.plan.diversity_penalty * times * self._rules.weights(parent.tokens, offer.tokens)
        return totals

    def _close(self, live: list[Beam], ending: list[Beam], earlier: list[Beam]) -> Group:
        """Keep a group's best ended beams, and decide whether it goes on."""
        plan = self.plan
        ended = self._ranked(earlier + ending)[: plan.group_size] if ending else earlier
        # transformers searches with groups and without in two ways, which differ in when they judge and by which beam.
        grouped = plan.num_beam_groups > 1
        if not live or (grouped and self._hopeless(max(beam.logprob for beam in live + ending), ended)):
            return Group([], ended)
        if self.steps + 1 == plan.most:
            cut = [beam._replace(finish_reason="length") for beam in live]
            return Group([], self._ranked(ended + cut)[: plan.group_size])
        return Group([] if not grouped and self._hopeless(live[0].logprob, ended) else live, ended)

    def _hopeless(self, logprob: float, ended: list[Beam]) -> bool:
        plan = self.plan
        if len(ended) < plan.group_size:
            return False
        length = plan.most if plan.stop_criteria == "never" and plan.length_penalty > 0 else self.steps + 1
        return plan.stop_criteria == "early" or logprob / length**plan.length_penalty <= plan.score(ended[-1])

    def _ranked(self, beams: Iterable[Beam]) -> list[Beam]:
        ranked = sorted(beams, key=self.plan.score, reverse=True)
        if not (self.plan.distinct or self.plan.suggests_words):
            return ranked
        firsts: dict[str, Beam] = {}
        for beam in ranked:
            firsts.setdefault(self.spelling.identity(beam), beam)
        return list(firsts.values())
