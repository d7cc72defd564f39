"""Lays a prompt out for pictures with fewer tokens, and tells the engine's worker how to choose them."""

import hashlib
from itertools import groupby
from typing import Any

from stoker_schemas.codec import Json, dumps

_QUERY_TOKENS = 512


def pruned(images: Json, percent: int, relevance_weight: float, query: list[int]) -> Json:
    """`images` is vLLM's input for the whole pictures. `query` has the tokens of the text that they bear on."""
    import torch
    from vllm.multimodal.inputs import MultiModalKwargsItems, PlaceholderRange

    ids, read = images["prompt_token_ids"], 0
    query, relevance_weight = query[-_QUERY_TOKENS:] or [0], relevance_weight if query else 0
    new_ids: list[int] = []
    spans, items, hashes = [], [], []
    parts = (images[name]["image"] for name in ("mm_placeholders", "mm_kwargs", "mm_hashes"))
    for span, item, digest in zip(*parts, strict=True):
        new_ids += ids[read : span.offset]
        read = span.offset + span.length
        is_visual = [True] * span.length if span.is_embed is None else span.is_embed.tolist()
        places, runs = _kept(is_visual, percent)
        mask = torch.tensor([is_visual[place] for place in places])
        spans.append(PlaceholderRange(len(new_ids), len(places), None if mask.all() else mask))
        new_ids += [ids[span.offset + place] for place in places]
        order = runs, query, float(relevance_weight)
        items.append(_with_order(item, order))
        # Both of vLLM's caches go by this.
        hashes.append(hashlib.sha256(dumps([digest, order]).encode()).hexdigest())
    return images | {
        "prompt_token_ids": new_ids + ids[read:],
        "mm_placeholders": {"image": spans},
        "mm_kwargs": MultiModalKwargsItems({"image": items}),
        "mm_hashes": {"image": hashes},
    }


def _kept(is_visual: list[bool], percent: int) -> tuple[list[int], list[list[int]]]:
    """The places that stay, and for each run of visual tokens, its old and new length. Row markers all stay."""
    places, runs = [], []
    for visual, group in groupby(range(len(is_visual)), is_visual.__getitem__):
        run = list(group)
        count = max(1, round(len(run) * (100 - percent) / 100)) if visual else len(run)
        places += run[:count]
        if visual:
            runs.append([len(run), count])
    return places, runs


def _with_order(item: Any, order: tuple[Any, ...]) -> Any:
    import torch
    from vllm.multimodal.inputs import MultiModalBatchedField, MultiModalFieldElem, MultiModalKwargsItem

    from stoker_workers.engine.visual_pruning import FIELDS

    field = MultiModalBatchedField(keep_on_cpu=True)
    added = {name: MultiModalFieldElem(torch.tensor(value), field) for name, value in zip(FIELDS, order, strict=True)}
    return MultiModalKwargsItem({**item, **added})
