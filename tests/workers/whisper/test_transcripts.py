"""Subtitles, read back by FFmpeg, and the route that serves them."""

import html
import io
import itertools
import json

import av
import pytest
from hypothesis import given
from hypothesis import strategies as st

from stoker import ApiError
from stoker_schemas.events import coalesce, fold
from stoker_schemas.transcripts import CUE_SECONDS, LINE_COLUMNS, render
from stoker_schemas.whisper import WhisperResult
from tests.support.scripted import script

SCORES = {"token_ids": [], "avg_logprob": 0, "compression_ratio": 1, "no_speech_prob": 0, "temperature": 0}
LONG = (
    "When she turned around, the road was gone, so she sat down on the steps, unwrapped her last sandwich, "
    "and decided that there were far worse places to spend an evening."
)


def result(*segments, words=None):
    segments = [{"start": start, "end": end, "text": text, **SCORES} for start, end, text in segments]
    return WhisperResult(segments=segments, words=words, duration=segments[-1]["end"] if segments else 0)


def cues(text, format):
    with av.open(io.BytesIO(text.encode()), format={"vtt": "webvtt"}.get(format, format)) as container:
        packets = [packet for packet in container.demux() if packet.size]
        return [(p.pts / 1000, (p.pts + p.duration) / 1000, bytes(p).decode()) for p in packets]


def test_the_three_formats():
    made = result((0, 1.5, "Hello."), (3599.9996, 36_000, "Goodbye."))
    srt = "1\n00:00:00,000 --> 00:00:01,500\nHello.\n\n2\n01:00:00,000 --> 10:00:00,000\nGoodbye.\n\n"
    assert render(made, "srt") == srt
    assert render(made, "vtt").startswith("WEBVTT\n\n00:00:00.000 --> 00:00:01.500\nHello.\n\n01:00:00.000 --> ")
    assert render(made, "txt") == "Hello.\nGoodbye.\n"
    assert [render(result(), format) for format in ("srt", "vtt", "txt")] == ["", "WEBVTT\n\n", ""]


@pytest.mark.parametrize(("text", "width"), [(LONG, 1), ("今日はとても良い天気ですね、散歩に行きましょう。" * 4, 2)])
def test_a_long_segment_becomes_readable_cues(text, width):
    found = cues(render(result((10, 30, text)), "srt"), "srt")
    assert "".join("".join(cue.split()) for _, _, cue in found) == text.replace(" ", "")
    assert (found[0][0], found[-1][1]) == (10, 30)
    assert all(before[1] <= after[0] for before, after in itertools.pairwise(found))
    for start, end, cue in found:
        assert end - start <= CUE_SECONDS
        assert len(cue.splitlines()) <= 2
        assert all(len(line) * width <= LINE_COLUMNS and line[0].isalnum() for line in cue.splitlines())


def test_word_times_place_the_cues():
    times = [("Ready,", 0, 0.2), ("steady", 0.2, 0.5), ("and", 9, 9.5), ("go!", 9.5, 10), ("Done.", 11, 12)]
    words = [{"word": word, "start": start, "end": end, "probability": 1} for word, start, end in times]
    made = result((0, 10, "Ready, steady and go!"), (11, 12, "Done."), words=words)
    assert cues(render(made, "vtt"), "vtt") == [(0, 0.8, "Ready, steady"), (9, 10, "and go!"), (11, 12, "Done.")]


def test_a_player_shows_markup_as_text():
    text = "<b>R&D</b> {\\an8} x<y --> 1"
    with av.open(io.BytesIO(render(result((0, 2, text)), "srt").encode())) as container:
        (shown,) = next(container.demux()).decode()
    assert shown.ass.decode().split(",", 8)[8].replace("\u2060", "").replace("\\{", "{") == text
    assert "&lt;b&gt;R&amp;D&lt;/b&gt; {\\an8} x&lt;y --&gt; 1" in render(result((0, 2, text)), "vtt")


@given(st.lists(st.sampled_from(["\n\n", "2", "00:00:01,000 --> 00:00:02,000", "<", "&lt;", "\0", " ", "é", "\u2028"])))
def test_no_text_breaks_a_cue(parts):
    text = "".join(["x", *parts, "x"])
    for format, unescape in (("srt", lambda cue: cue.replace("\u2060", "")), ("vtt", html.unescape)):
        found = cues(render(result((10, 12, text)), format), format)
        assert all(start >= 10 for start, _, _ in found)
        assert "".join("".join(unescape(cue).split()) for _, _, cue in found) == "".join(text.replace("\0", "").split())


def test_text_segments_and_words_grow_by_folding():
    updates = [{"text": text, "segments": [text], "words": [text]} for text in ("a", " b", " c")]
    whole = {"text": "a b c", "segments": ["a", " b", " c"], "words": ["a", " b", " c"]}
    assert fold(fold(None, updates[0]), coalesce(updates[1:])) == whole
    assert updates[0]["segments"] == ["a"]


@pytest.mark.slow
def test_the_route_serves_an_ended_whisper_job_only(cluster, client, http):
    def refusal(job, format="srt"):
        with pytest.raises(ApiError) as caught:
            client.transcript(job, format)
        return caught.value.code

    job = client.submit("whisper", {"file_id": client.upload(b"sound").id})
    assert refusal(job) == "job_not_ended"
    assert refusal(job, "doc") == "invalid_input"
    assert refusal(client.run("generation", script())) == "unsupported_option"
    assert refusal("job_" + "0" * 28) == "job_not_found"
    cluster.sql("UPDATE jobs SET result = %s WHERE id = %s", json.dumps(result((0, 1, "Grüß")).model_dump()), job.id)
    client.cancel(job)
    answer = http.get(f"/v1/jobs/{job.id}/transcript?format=vtt")
    assert answer.text == "WEBVTT\n\n00:00:00.000 --> 00:00:01.000\nGrüß\n\n"
    assert (answer.headers["Content-Type"], answer.headers["X-Job-Status"]) == ("text/vtt; charset=utf-8", "cancelled")


@pytest.mark.parametrize(
    ("text", "whole"),
    [
        (
            "港口的工程师们今天早上开会讨论了如何使用PostgreSQL来保存渡轮的售票记录和网站的2048条留言",
            ["PostgreSQL", "2048"],
        ),
        (
            "きょうはちょっとだけいっしょにびょういんへいって、「しゅっちょう」のじゅんびをしましょう。" * 2,
            ["ちょっ", "「しゅっ"],
        ),
        (
            "Est-ce que le gardien du vieux phare allume ? Oui, il allume la lampe chaque soir ici !",
            ["allume ?", "Est-ce"],
        ),
    ],
)
def test_lines_break_by_unicodes_rules(text, whole):
    for padding in range(8):
        padded = "あ" * padding + text
        lines = [line for line in render(result((0, 5, padded)), "vtt").splitlines()[1:] if line and "-->" not in line]
        assert len(lines) > 1
        assert "".join(lines).replace(" ", "") == padded.replace(" ", "")
        assert [line for line in lines if line[0] in "ゃゅょっ、。」?!"] == []
        assert [word for word in whole if not any(word in line for line in lines)] == []
