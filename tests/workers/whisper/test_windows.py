"""Where windows are cut, and how the text of overlapping ones is joined."""

import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stoker_workers.whisper.audio import RATE
from stoker_workers.whisper.seams import join
from stoker_workers.whisper.segments import TimedSegment, Word, phrases, split_words
from stoker_workers.whisper.vad import FRAME
from stoker_workers.whisper.windows import BLOCK, Window, cut
from tests.workers.whisper.local import Loudness


def windows_of(frames, skip_silence=True, first_frame=0, background=(0.01, 0.02)):
    """`frames` are the lengths of silence and speech in turn."""
    levels = np.concatenate([np.full(count, at % 2, np.float32) for at, count in enumerate(frames)])
    sound = (levels + np.resize(np.float32(background), len(levels))).repeat(FRAME)
    blocks = (sound[at : at + BLOCK] for at in range(0, len(sound), BLOCK))
    windows = cut(blocks, Loudness(), skip_silence, first_frame)
    return sound, [window for window in windows if window.next_frame > first_frame]


def bounds(windows):
    return [(round(window.start * RATE), round(window.end * RATE)) for window in windows if len(window.samples)]


@settings(max_examples=60)
@given(st.lists(st.integers(3, 30) | st.integers(3, 1500), min_size=1, max_size=12), st.booleans(), st.randoms())
def test_windows_hold_all_speech_and_a_resumed_cut_is_the_same(frames, skip_silence, draw):
    sound, windows = windows_of(frames, skip_silence)
    heard = np.zeros(len(sound), bool)
    for window in windows:
        start = round(window.start * RATE)
        assert len(window.samples) <= 30 * RATE
        assert np.array_equal(window.samples, sound[start : start + len(window.samples)])
        heard[start : start + len(window.samples)] = True
    assert heard[sound > (0.5 if skip_silence else 0)].all()
    for (_, end), (start, _) in itertools.pairwise(bounds(windows)):
        assert end - start > 5 * RATE or sound[end - 1] < 0.5 > sound[start]
    at = draw.randrange(len(windows))
    assert bounds(windows_of(frames, skip_silence, windows[at].next_frame)[1]) == bounds(windows[at + 1 :])


def test_a_long_pause_is_preferred_to_a_slightly_later_short_one():
    _, (first, _) = windows_of([3, 780, 20, 60, 6, 400])
    assert 783 < first.next_frame < 803


def test_sound_that_does_not_pass_for_speech_is_cut_with_an_overlap_when_it_is_kept():
    (_, end), (start, _), *_ = bounds(windows_of([2000], skip_silence=False)[1])
    assert end - start > 5 * RATE


def test_a_steady_sound_is_never_decoded():
    assert bounds(windows_of([2000], skip_silence=False, background=(0.1, 0.12))[1]) == []


def test_silence_is_passed_over_in_steps():
    _, windows = windows_of([10_000, 100, 3])
    assert len(windows) > 10
    assert [window.start for window in windows if len(window.samples)] == [pytest.approx(319.6, abs=0.1)]


def test_a_span_loses_its_silence_and_its_neighbours_slivers():
    window = Window(0, np.zeros(0), [(1, 5), (9, 9.3), (10, 14), (20, 25)], 0)
    assert window.tighten(4.8, 20.3) == (9, 14)
    assert window.tighten(2, 3) == (2, 3)
    assert window.tighten(15, 16) == (15, 16)
    assert window.last_speech(4.8, 9.1) == (9, 9.1)


def test_timestamps_part_phrases_and_stay_inside_the_window():
    found = phrases([100, 1, 2, 150, 160, 3, 900, 900, 4], 100, Window(60, np.zeros(5 * RATE), [], 0))
    assert [(each.tokens, each.start, each.end) for each in found] == [
        ([1, 2], 60, 61),
        ([3], 61.2, 65),
        ([4], 65, None),
    ]


@pytest.mark.parametrize(
    ("pieces", "words"),
    [
        ([' "', "Well", ",", " it", "'s", " -", " 3", ".", "5", '."'], [' "Well,', " it's -", ' 3.5."']),
        (["今日", b"\xe3\x81", b"\xaf", "、", "Wi", "Fi", "です", "。"], ["今日", "は、", "WiFi", "です。"]),
        ([" caf", b"\xc3", b"\xa9", " ", b"\xe2"], [" café", " \ufffd"]),
    ],
)
def test_words_are_whole_characters_with_their_punctuation(pieces, words):
    table = [piece if isinstance(piece, bytes) else piece.encode() for piece in pieces]
    found = split_words(range(len(table)), lambda tokens: b"".join(table[t] for t in tokens).decode(errors="replace"))
    assert [word.text for word in found] == words
    assert [token for word in found for token in word.tokens] == list(range(len(table)))


def heard(text, start):
    """Segments are parted by slashes, and each word takes half a second."""
    clock = itertools.count(start, 0.5)
    parts = [[Word(f" {word}", [], at := next(clock), at + 0.5) for word in part.split()] for part in text.split("/")]
    return [TimedSegment(words[0].start, words[-1].end, words, {}) for words in parts]


@pytest.mark.parametrize(
    ("left", "right", "start", "joined"),
    [
        ("we walked / down to the har", "Own to the harbour / at dusk", 1, "we walked down to the harbour at dusk"),
        ("we walked / down to the harbour", "to the harbour at dusk", 2.9, "we walked down to the harbour at dusk"),
        (
            "say red blue red blue red blue",
            "red blue red blue red stop",
            1.6,
            "say red blue red blue red blue red stop",
        ),
        ("one two three four five six", "drei vier fünf sechs sieben", 1, "one two three four fünf sechs sieben"),
        ("the cat slept", "the dog barked", 6, "the cat slept the dog barked"),
        ("down to the harbour", "The boats were gone", 2, "down to the harbour The boats were gone"),
        ("I think that is", "That was the end", 2, "I think that is That was the end"),
    ],
)
def test_each_word_of_an_overlap_is_kept_once(left, right, start, joined):
    left = heard(left, 0)
    drafts = join(left, heard(right, start), start, left[-1].end)
    assert "".join(word.text for draft in drafts for word in draft.words).strip() == joined
    assert all((draft.start, draft.end) == (draft.words[0].start, draft.words[-1].end) for draft in drafts)
