"""Encoder-decoder models through real workers, against transformers' `generate`."""

import functools

import pytest
import torch
from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

from stoker import ApiError
from tests.support.clients import openai_client
from tests.support.cluster import Cluster, kill
from tests.support.events import check_stream, rewinds
from tests.support.examples import run_examples
from tests.support.waiting import until
from tests.workers.seq2seq import checkpoints
from tests.workers.text.support import QUESTION, finished, followed, refusal, stoker, tokens_written
from tests.workers.whisper.texts import STORY

pytestmark = [pytest.mark.model, pytest.mark.filterwarnings("ignore:Recommended.*sacremoses")]

GERMAN = "translate English to German: "
MODELS = ("t5", "bart", "marian")


@pytest.fixture(scope="module")
def cluster(servers, forks, tmp_path_factory):
    folder = tmp_path_factory.mktemp("seq2seq")
    checkpoints.bart(folder / "bart")
    checkpoints.marian(folder / "marian")
    models = {"t5": {"source": checkpoints.T5}} | {name: {"source": str(folder / name)} for name in MODELS[1:]}
    models["marian"]["engine"] = {"max_num_seqs": 6}
    with Cluster(servers, folder, forks=forks, models=models) as cluster:
        yield cluster.start(workers=MODELS)
        assert "Traceback" not in cluster.logs()


@pytest.fixture(scope="module")
def generate(cluster):
    @functools.cache
    def load(name):
        source = cluster.settings.models[name].source
        return AutoModelForSeq2SeqLM.from_pretrained(source), AutoTokenizer.from_pretrained(source)

    def generate(name, prompt, start=None, num_beams=1, **options):
        """For each output, its tokens and its text, and then any scores."""
        model, tokenizer = load(name)
        options |= {"decoder_input_ids": torch.tensor([start])} if start else {}
        options |= {"num_beams": num_beams, "return_dict_in_generate": True, "output_scores": True}
        made = model.generate(**tokenizer(prompt, return_tensors="pt"), **options)
        rows, eos = made.sequences[:, len(start or [0]) :].tolist(), tokenizer.eos_token_id
        rows = [row[: row.index(eos) + 1] if eos in row else row for row in rows]
        texts = tokenizer.batch_decode(rows, skip_special_tokens=True, clean_up_tokenization_spaces=False)
        return [(row, text.strip()) for row, text in zip(rows, texts, strict=True)], made.get("sequences_scores")

    generate.tokenizer = lambda name: load(name)[1]
    return generate


def written(job):
    return [(output.token_ids, output.text.strip()) for output in job.result.outputs]


@pytest.mark.parametrize("model", MODELS)
def test_greedy_and_beam_jobs_that_join_a_running_batch_equal_transformers(client, generate, model):
    # The others' outputs are then padded, so each needs its own positions.
    ahead = client.submit("generation", {"prompt": "a", "ignore_eos": True, "max_new_tokens": 500}, model=model)
    until(lambda: tokens_written(client.get(ahead)))
    cases = [
        ("generation", {"max_new_tokens": 24}),
        ("generation", {"max_new_tokens": 12, "repetition_penalty": 1.5, "no_repeat_ngram_size": 1}),
        ("generation", {"max_length": 9, "min_length": 9, "forced_bos_token_id": 7, "forced_eos_token_id": 9}),
        ("beam", {"max_new_tokens": 16, "num_beams": 4, "num_return_sequences": 3}),
        ("beam", {"max_new_tokens": 10, "num_beams": 3, "length_penalty": 2.0, "suppress_tokens": [3, 5]}),
    ]
    prompts = [GERMAN + " ".join(STORY[at : at + 1 + at % 3]) for at in range(len(cases))]
    jobs = [
        client.submit(kind, given | {"prompt": text}, model=model)
        for (kind, given), text in zip(cases, prompts, strict=True)
    ]
    jobs = [check_stream(list(client.stream(job))) for job in jobs]
    client.cancel(ahead)
    for (kind, given), prompt, job in zip(cases, prompts, jobs, strict=True):
        expected, scores = generate(model, prompt, **given)
        assert written(job) == expected, given
        if kind == "beam":
            assert [output.score for output in job.result.outputs] == pytest.approx(scores.tolist(), abs=1e-3)
        assert job.result.usage.prompt_tokens == len(generate.tokenizer(model)(prompt).input_ids)
    assert until(lambda: [one for one in client.workers() if one.model == model and one.engine["peak_batch"] > 4])


@pytest.mark.parametrize("model", MODELS[1:])
def test_the_checkpoints_own_lengths_and_rules_are_the_defaults(client, generate, model):
    job = finished(client, client.submit("generation", {"prompt": STORY[0]}, model=model))
    assert written(job) == generate(model, STORY[0])[0]


def test_a_decoder_prompt_begins_the_output(client, generate):
    given, tokenizer = {"prompt": GERMAN + "The house is wonderful.", "max_new_tokens": 12}, generate.tokenizer("t5")
    start = [0, *tokenizer("Dieses", add_special_tokens=False).input_ids]
    for kind, options in [("generation", {}), ("beam", {"num_beams": 2})]:
        job = client.run(kind, given | options | {"decoder_prompt": "Dieses"})
        assert written(job) == generate("t5", **given, start=start, **options)[0]
        assert job.text == " Haus ist wunderbar."


def test_sampling_scores_stop_strings_and_biases(client):
    given = {"prompt": GERMAN + STORY[0], "max_new_tokens": 8}
    two = finished(client, client.submit("generation", given | {"n": 2, "seed": 1, "temperature": 2.0, "logprobs": 2}))
    second = finished(client, client.submit("generation", given | {"seed": 2, "temperature": 2.0}))
    assert two.text != two.result.outputs[1].text == second.text
    assert {len(token.top) for token in two.result.outputs[0].tokens} == {2}
    assert client.run("generation", given | {"top_k": 1, "stop": " Mann"}).text == "Der alte"
    assert client.run("generation", given | {"guidance_scale": 1, "negative_prompt": "a"}).text.startswith("Der alte")
    assert client.run("generation", given | {"logit_bias": {"5": 100}}).text == "." * 8


def test_a_source_may_fill_the_context_and_a_cut_keeps_its_start(client):
    long = GERMAN + "The house is wonderful. " + "word " * 600
    assert refusal(client, prompt=long).code == "context_length_exceeded"
    job = client.run("generation", {"prompt": long, "truncate": 11, "max_new_tokens": 511})
    assert (job.text, job.result.usage.prompt_tokens) == ("Das Haus ist wunderbar.", 11)


@pytest.mark.parametrize(
    "given",
    [{"messages": QUESTION}, {"heal": True, "prompt": "a"}, {"structured": {"regex": "a"}, "prompt": "a"}],
    ids=lambda given: next(iter(given)),
)
def test_what_needs_a_decoder_only_model_is_refused_by_name(client, given):
    assert refusal(client, **given).param == f"input.{next(iter(given))}"


def test_it_cannot_be_inspected(client):
    with pytest.raises(ApiError, match="encoder-decoder"):
        client.submit("inspect", {"prompt": "a"})


def test_the_command_openais_sdk_and_the_docs(cluster, tmp_path):
    prompt = GERMAN + "The house is wonderful."
    assert stoker(cluster, "generate", prompt)[:2] == (0, "Das Haus ist wunderbar.\n")
    chunks = openai_client(cluster, strict=False).completions.create(
        model="t5", prompt=prompt, temperature=0, stream=True
    )
    assert "".join(chunk.choices[0].text for chunk in chunks) == "Das Haus ist wunderbar."
    assert "Haus ist wunderbar" in run_examples("docs/translation.md", cluster, tmp_path)


def test_a_killed_workers_jobs_go_on_to_the_same_results(cluster, client):
    long = {"prompt": STORY[0], "min_new_tokens": 300, "max_new_tokens": 300}
    cases = {
        "greedy": ("generation", long | {"frequency_penalty": 0.5}),
        "sampled": ("generation", long | {"seed": 1}),
        "mirostat": ("generation", long | {"seed": 1, "mirostat": 2}),
        "beams": ("beam", long | {"num_beams": 3}),
    }

    def submit():
        return {name: client.submit(*case, model="marian") for name, case in cases.items()}

    jobs = submit()
    worker = cluster.worker_of(jobs["greedy"])
    with followed(client, jobs, tokens=3) as streams:
        kill(worker)
        cluster.start_worker("marian")
        streams = {name: stream.result() for name, stream in streams.items()}
    for name, undisturbed in submit().items():
        job = check_stream(streams[name])
        assert (job.attempt, job.warnings, written(job)) == (2, [], written(client.wait(undisturbed))), name
        assert name == "beams" or not rewinds(streams[name])
