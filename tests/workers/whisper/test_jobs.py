"""Whisper jobs end to end, on vLLM and whisper-tiny, with speech whose words and times are known."""

import itertools
import json

import jiwer
import numpy as np
import pytest

from stoker import ApiError
from tests.support import command
from tests.support.cluster import kill
from tests.support.events import check_stream, folded
from tests.support.examples import run_examples
from tests.support.speech import RATE, silence, synthesize, write_wav
from tests.support.waiting import until
from tests.workers.text.support import stoker
from tests.workers.whisper import media
from tests.workers.whisper.texts import SENTENCE, STORY, TINY, breathless, german, spoken, story, words_of

pytestmark = [pytest.mark.model, pytest.mark.timeout(600)]


@pytest.fixture
def cluster(ears):
    return ears


@pytest.fixture
def submit(client, tmp_path):
    def submit(sound, **options):
        content = sound if isinstance(sound, bytes) else write_wav(tmp_path / "sound.wav", sound).read_bytes()
        return client.submit("whisper", {"file_id": client.upload(content).id, "seed": 1, **options})

    return submit


@pytest.fixture
def hear(client, submit):
    return lambda sound, **options: finished(client, submit(sound, **options))


def finished(client, job):
    """The job, once it has succeeded with a result that keeps its promises."""
    job = check_stream(list(client.stream(job)))
    assert job.status == "succeeded", job.error
    result = job.result
    for timed in (result.segments, result.words or []):
        times = [0, *(time for each in timed for time in (each.start, each.end)), result.duration]
        assert times == sorted(times)
    assert result.text == " ".join(segment.text for segment in result.segments)
    assert result.words is None or result.text == " ".join(word.word for word in result.words)
    assert (job.progress.done, job.progress.total, job.progress.unit) == (result.duration, result.duration, "seconds")
    return job


def segments_so_far(stream, events):
    while not (folded(events) or {}).get("segments"):
        events.append(next(stream))
    return folded(events)["segments"]


def test_every_ordinary_file_gives_the_words_of_a_clean_wav(client, submit):
    jobs = {name: submit(build(spoken())) for name, build in media.ORDINARY.items()} | {"clean": submit(spoken())}
    jobs = {name: finished(client, job) for name, job in jobs.items()}
    found = {name: (words_of(job.text), job.result.language, job.warnings) for name, job in jobs.items()}
    assert found == dict.fromkeys(jobs, (words_of(SENTENCE), "en", []))


@pytest.mark.parametrize("vad", [True, False])
def test_silence_and_a_tone_succeed_with_no_text(hear, vad):
    for sound in (silence(40), media.tone(5)):
        result = hear(sound, vad=vad).result
        assert (result.text, result.segments, result.language, result.duration) == ("", [], None, len(sound) / RATE)


@pytest.mark.parametrize("vad", [True, False])
def test_a_long_silent_opening_counts_in_the_times_and_not_in_the_language(hear, vad):
    hiss = np.random.default_rng(0).normal(0, 0.001, 70 * RATE).astype(np.float32)
    result = hear(np.concatenate([hiss, german()]), vad=vad).result
    assert result.language == "de"
    assert words_of(result.text).startswith("guten morgen ich habe eine frage")
    assert result.segments[0].start == pytest.approx(70, abs=0.5)


def test_a_damaged_recording_gives_what_is_left_with_a_warning(hear):
    sound = np.concatenate([spoken(), media.tone(10)])
    cut_off = hear(media.encode([sound], "mp3", "libmp3lame", 44_100)[:-30_000])
    scratched = hear(media.scratched(media.ORDINARY["phone.m4a"](sound)))
    assert [words_of(job.text) for job in (cut_off, scratched)] == [words_of(SENTENCE)] * 2
    assert "audio_cut_off" in [warning.code for warning in cut_off.warnings]
    assert [warning.code for warning in scratched.warnings] == ["audio_damaged"]


def test_a_file_without_sound_fails_once_with_the_cause(client, submit, tmp_path):
    for content, cause in media.refused(tmp_path).values():
        job = client.wait(submit(content))
        assert (job.status, job.attempt, job.error.type) == ("failed", 1, "invalid_request_error")
        assert cause in job.error.message
        with pytest.raises(ApiError, match=cause):
            client.transcript(job)


def test_no_word_is_lost_or_repeated_in_speech_that_never_pauses(hear):
    sound, text = breathless()
    found = jiwer.process_words(text, words_of(hear(sound).text))
    assert (found.deletions, found.insertions) == (0, 0), jiwer.visualize_alignment(found)
    assert found.wer < 0.05


def test_word_times_follow_the_speech(hear):
    parts = [synthesize(sentence) for sentence in STORY[:3]]
    pieces = [piece for part, pause in zip(parts, (40, 3, 1), strict=True) for piece in (silence(pause), part)]
    words = iter(hear(np.concatenate(pieces), word_timestamps=True).result.words)
    edges = np.cumsum([len(piece) / RATE for piece in pieces]).reshape(-1, 2)
    for sentence, (start, end) in zip(STORY, edges, strict=False):
        own = list(itertools.islice(words, len(sentence.split())))
        assert words_of(" ".join(word.word for word in own)) == words_of(sentence)
        assert (own[0].start, own[-1].end) == pytest.approx((start, end - 0.5), abs=0.35)
        assert all(0 < word.end - word.start < 1 and 0 < word.probability <= 1 for word in own)


def test_greedy_decoding_and_its_scores_agree_with_transformers(hear):
    import torch
    from transformers import WhisperForConditionalGeneration, WhisperProcessor

    sound = spoken()
    (segment,) = hear(sound, language="English", return_timestamps=False, vad=False, temperature=0).result.segments
    model = WhisperForConditionalGeneration.from_pretrained(TINY)
    features = WhisperProcessor.from_pretrained(TINY)(sound, sampling_rate=RATE, return_tensors="pt").input_features
    theirs = model.generate(features, language="en", return_dict_in_generate=True, output_scores=True)
    tokens = theirs.sequences[0, 4:]
    scores = torch.cat(theirs.scores).log_softmax(1).gather(1, tokens[:, None])
    no_speech = model(features, decoder_input_ids=theirs.sequences[:, :1]).logits[0, 0].softmax(0)[50362]
    assert segment.token_ids == tokens[:-1].tolist()
    assert (segment.avg_logprob, segment.no_speech_prob) == pytest.approx(
        (scores.mean().item(), no_speech.item()), abs=0.003
    )


def test_beams_find_the_words_and_a_score_no_worse_than_greedy(hear):
    greedy, searched = (hear(spoken(), num_beams=beams, word_timestamps=True).result for beams in (1, 3))
    assert (words_of(searched.text), searched.language) == (words_of(SENTENCE), "en")
    assert searched.segments[0].avg_logprob >= greedy.segments[0].avg_logprob - 0.001


def test_another_language_is_translated(hear):
    result = hear(german(), language="<|de|>", task="translate", temperature=0).result
    assert result.language == "de"
    assert "i have a question" in words_of(result.text)


def test_hints_set_the_spelling_and_stay_text(hear):
    sound = synthesize("Yesterday I met Katherine at the station.")
    assert "Kathryn" not in hear(sound).text
    assert "Kathryn" in hear(sound, hotwords=["Kathryn", "<|endoftext|>"]).text
    long = hear(sound, initial_prompt=" ".join(STORY * 3) + " Her name is Kathryn.")
    assert "Kathryn" in long.text
    assert [warning.code for warning in long.warnings] == ["prompt_truncated"]


def test_token_options_reach_the_engine(hear):
    plain = hear(spoken(), return_timestamps=False).result.segments[0].token_ids

    def tokens(**options):
        job = hear(spoken(), return_timestamps=False, temperature=0, **options)
        return job.result.segments[0].token_ids, [warning.code for warning in job.warnings]

    assert tokens(max_new_tokens=3) == (plain[:3], ["token_limit"])
    assert plain[2] not in tokens(suppress_tokens=[-1, plain[2]], max_new_tokens=20)[0]
    assert tokens(begin_suppress_tokens=plain[:1], max_new_tokens=2)[0][0] != plain[0]
    unrepeated = tokens(no_repeat_ngram_size=1, repetition_penalty=1.2, max_new_tokens=20)[0]
    assert len(set(plain)) < len(plain)
    assert len(set(unrepeated)) == len(unrepeated)


def test_an_unlikely_window_falls_back_and_a_seed_repeats(hear):
    options = {"max_new_tokens": 30, "return_timestamps": False}
    wild, again, other = (hear(spoken(), temperature=2, seed=seed, **options).result for seed in (1, 1, 2))
    assert wild.text == again.text != other.text
    assert wild.segments[0].avg_logprob < -1
    (segment,) = hear(spoken(), temperature=[2, 0.1, 0], seed=1, **options).result.segments
    assert (words_of(segment.text), segment.temperature) == (words_of(SENTENCE), 0.1)
    assert -0.5 < segment.avg_logprob < 0


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"language": "Germen"}, "Did you mean 'german'"),
        ({"suppress_tokens": [60_000]}, "below the first timestamp"),
        ({"max_new_tokens": 445}, "at most 444"),
        ({"num_beams": 2, "temperature": 0.5}, "temperature 0 only"),
        ({"max_initial_timestamp_index": 0, "return_timestamps": False}, "no effect"),
    ],
)
def test_an_option_that_cannot_work_is_refused_at_submit(client, submit, options, message):
    until(lambda: client.models()[0].limits)
    with pytest.raises(ApiError, match=message) as caught:
        submit(b"sound", **options)
    assert caught.value.param == f"input.{next(iter(options))}"


def test_a_short_job_overtakes_a_long_one_and_cancel_keeps_its_segments(client, submit, hear):
    long = submit(np.tile(story(), 20))
    stream, events = client.stream(long), []
    shown = segments_so_far(stream, events)
    assert words_of(hear(spoken()).text) == words_of(SENTENCE)
    assert client.get(long).progress.done < 10 * len(story()) / RATE
    client.cancel(long)
    job = check_stream([*events, *stream])
    assert job.status == "cancelled"
    assert [segment.model_dump() for segment in job.result.segments[: len(shown)]] == shown
    assert client.transcript(job, "txt").startswith(shown[0]["text"])


def test_the_command_prints_text_and_writes_subtitles(cluster, tmp_path):
    path = write_wav(tmp_path / "a talk.wav", spoken())

    def run(*flags):
        return command.output("transcribe", path, "--url", cluster.url, *flags)

    assert words_of(run()) == words_of(SENTENCE)
    assert run("--format", "srt").startswith("1\n00:00:00,")
    job = json.loads(run("--words", "--json", "-l", "en", "-o", tmp_path / "talk.vtt"))
    assert len(job["result"]["words"]) == len(SENTENCE.split())
    assert (tmp_path / "talk.vtt").read_text() == cluster.client.transcript(job["id"], "vtt")


def test_the_command_takes_a_folder_and_stdin_and_one_bad_file_stops_no_other(cluster, tmp_path):
    (tmp_path / "talks/monday").mkdir(parents=True)
    write_wav(tmp_path / "talks/monday/first.WAV", spoken())
    for name in ("broken.mp3", "._first.wav", "agenda.txt"):
        (tmp_path / "talks" / name).write_text("Not a recording.")
    recording = (tmp_path / "talks/monday/first.WAV").read_bytes()
    status, _, errors = stoker(cluster, "transcribe", tmp_path / "talks", "-", "-o", tmp_path / "out", stdin=recording)
    assert (status, "broken.mp3" in errors, "1 of 3 failed" in errors) == (1, True, True)
    written = {str(path.relative_to(tmp_path)): words_of(path.read_text()) for path in tmp_path.glob("out/**/*.txt")}
    assert written == dict.fromkeys(["out/monday/first.txt", "out/stdin.txt"], words_of(SENTENCE))


def test_a_dead_workers_job_goes_on_from_its_last_window(cluster, client, submit):
    """Last, since it replaces the worker."""
    # Each sentence is a window. Four are decoded together, so five are left when the first is shown.
    sound = np.concatenate([part for sentence in STORY[:9] for part in (synthesize(sentence), silence(30))])
    undisturbed = finished(client, submit(sound, seed=1))
    assert jiwer.wer(words_of(" ".join(STORY[:9])), words_of(undisturbed.text)) < 0.05
    job = submit(sound, seed=1)
    stream, events = client.stream(job), []
    shown = segments_so_far(stream, events)
    kill(cluster.workers[-1])
    cluster.start_worker()
    job = check_stream(events := [*events, *stream])
    assert (job.status, job.attempt, job.warnings, job.text) == ("succeeded", 2, [], undisturbed.text)
    assert next(event for event in events if event.type == "snapshot").data["result"]["segments"][: len(shown)] == shown
    assert sum(len(event.data.get("segments", ())) for event in events) == len(job.result.segments)


def test_the_docs_examples(cluster, tmp_path):
    for name in ("meeting.m4a", "talk.mp4", "call.wav", "podcast.mp3"):
        write_wav(tmp_path / name, spoken())
    assert "children" in run_examples("docs/whisper.md", cluster, tmp_path)
    assert [(tmp_path / name).read_text()[:6] for name in ("talk.srt", "call.vtt")] == ["1\n00:0", "WEBVTT"]
