"""The choice of visual tokens, and the prompt that is laid out for them."""

import itertools

import pytest
import torch

from stoker_workers.engine.visual_pruning import most_diverse, prune
from stoker_workers.text.pruning import pruned

pytestmark = pytest.mark.slow


def test_each_choice_gives_the_largest_determinant():
    vectors = torch.randn(12, 20, generator=torch.Generator().manual_seed(0), dtype=torch.float64)
    kernel, expected = vectors @ vectors.T, []
    for _ in range(6):
        sets = [[*expected, one] for one in range(12) if one not in expected]
        expected = max(sets, key=lambda chosen: kernel[chosen][:, chosen].det())
    assert most_diverse(kernel, 6).tolist() == expected


def test_repeats_go_first_and_relevance_decides_among_the_rest():
    sky, boat, gull = torch.eye(3)
    tokens = torch.stack([sky, sky, boat, sky, gull, sky])
    assert prune(tokens, [[6, 3]], gull[None], weight=0).sum(0).tolist() == [1, 1, 1]
    for subject in (boat, gull):
        assert prune(tokens, [[6, 1]], subject[None], weight=0.5).tolist() == [subject.tolist()]


def test_a_plain_picture_keeps_as_many_tokens_as_its_prompt_has_places():
    assert len(set(most_diverse(torch.ones(8, 8), 5).tolist())) == 5


def test_tiles_shrink_and_the_markers_between_them_stay():
    from vllm.multimodal.inputs import MultiModalKwargsItem, PlaceholderRange

    picture = [7, 9, 9, 9, 9, 8, 9, 9, 9, 9]
    spans = [PlaceholderRange(offset, 10, torch.tensor(picture) == 9) for offset in (1, 12)]
    whole = {
        "prompt_token_ids": [1, *picture, 2, *picture, 3],
        "mm_placeholders": {"image": spans},
        "mm_kwargs": {"image": [MultiModalKwargsItem({})] * 2},
        "mm_hashes": {"image": ["a", "b"]},
    }
    half = pruned(whole, 50, 0.5, [4])
    assert half["prompt_token_ids"] == [1, 7, 9, 9, 8, 9, 9, 2, 7, 9, 9, 8, 9, 9, 3]
    assert [(span.offset, span.get_num_embeds()) for span in half["mm_placeholders"]["image"]] == [(1, 4), (8, 4)]
    others = [whole, half, pruned(whole, 25, 0.5, [4]), pruned(whole, 50, 0.1, [4]), pruned(whole, 50, 0.5, [5])]
    assert len(set(itertools.chain(*(one["mm_hashes"]["image"] for one in others)))) == 10
