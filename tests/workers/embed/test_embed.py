"""`embed` jobs on the real engine, against the pooling that the model's card prescribes."""

import json

import openai
import pytest
import torch
from playwright.sync_api import expect

from stoker import ApiError
from tests.support.browser import look, submit
from tests.support.clients import openai_client, through_a_batch
from tests.support.cluster import Cluster
from tests.support.events import check_stream
from tests.support.examples import run_examples
from tests.support.waiting import until
from tests.workers.text.support import stoker

pytestmark = pytest.mark.model

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
TEXTS = ["The keeper lit the lamp.", "", "Ein Leuchtfeuer 🦉 warnt\0 die Schiffe.", "word " * 254]


@pytest.fixture(scope="module")
def vectors(servers, tmp_path_factory):
    config = {"task": "embed", "source": MINILM, "engine": {"dtype": "float32"}}
    with Cluster(servers, tmp_path_factory.mktemp("embed"), models={"vectors": config}) as cluster:
        yield cluster.start()


@pytest.fixture
def client(vectors):
    return vectors.client


@pytest.fixture(scope="module")
def reference():
    from transformers import AutoModel, AutoTokenizer

    model, tokenizer = AutoModel.from_pretrained(MINILM), AutoTokenizer.from_pretrained(MINILM)

    @torch.no_grad()
    def embed(texts, normalize=True):
        """The embeddings, and the count of tokens."""
        batch = tokenizer(texts, padding=True, truncation=True, max_length=256, return_tensors="pt")
        mask = batch["attention_mask"][..., None]
        means = (model(**batch).last_hidden_state * mask).sum(1) / mask.sum(1)
        return torch.nn.functional.normalize(means) if normalize else means, mask.sum().item()

    return embed


def assert_close(embeddings, expected):
    torch.testing.assert_close(torch.tensor(embeddings), expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize("normalize", [True, False])
def test_embeddings_equal_the_models_mean_pooling(client, reference, normalize):
    job = check_stream(list(client.stream(client.submit("embed", {"texts": TEXTS, "normalize": normalize}))))
    expected, tokens = reference(TEXTS, normalize)
    assert_close(job.result.embeddings, expected)
    assert (job.result.usage.prompt_tokens, job.progress.done, job.warnings) == (tokens, len(TEXTS), [])


def test_many_texts_share_a_batch_and_keep_their_order(client, reference):
    texts = [f"{'very ' * (number % 7)}lamp {number}" for number in range(150)]
    assert_close(client.run("embed", {"texts": texts}).result.embeddings, reference(texts)[0])


def test_a_long_text_is_refused_by_its_index_unless_truncate_is_set(client, reference):
    texts = ["short", "one two three " * 100]
    with pytest.raises(ApiError) as refused:
        client.submit("embed", {"texts": texts})
    assert (refused.value.code, refused.value.param) == ("context_length_exceeded", "input.texts.1")
    # Only the special tokens make this too long, which is left to the worker.
    error = client.run("embed", {"texts": ["word " * 255]}).error
    assert (error.code, error.param) == ("context_length_exceeded", "input.texts.0")

    job = client.run("embed", {"texts": texts, "truncate": True})
    assert_close(job.result.embeddings, reference(texts)[0])
    assert [warning.message for warning in job.warnings] == ["1 of 2 texts were cut to 256 tokens."]


def test_a_lone_surrogate_is_replaced_with_a_warning(client, reference):
    job = client.run("embed", {"texts": "half \ud83e"})
    assert_close(job.result.embeddings, reference(["half \ufffd"])[0])
    assert job.warnings[0].code == "lone_surrogate"


def test_a_cancelled_job_leaves_the_engine(client):
    job = client.submit("embed", {"texts": ["word " * 250] * 2048})
    until(lambda: client.get(job).progress, 90)
    assert client.cancel(job).status == "cancelled"
    assert client.run("embed", {"texts": "next"}).status == "succeeded"
    until(lambda: client.workers()[0].engine["waiting"] == 0)


def test_the_model_states_its_limits_and_tokenizes(client):
    [model] = client.models()
    assert (model.limits.dimensions, model.limits.context_length) == (384, 256)
    tokens = client.tokenize(prompt="Lighthouses", model="vectors").tokens
    assert [token.text for token in tokens] == ["[CLS]", "Lighthouse", "s", "[SEP]"]


def test_the_command_prints_a_line_for_each_line(vectors, reference, tmp_path):
    (tmp_path / "lines.txt").write_bytes("one\r\n\r\nthré\r\n".encode("utf-8-sig"))
    for arguments in (["one", "", "thré"], ["--lines", tmp_path / "lines.txt"]):
        status, printed, _ = stoker(vectors, "embed", *arguments)
        assert status == 0
        assert_close([json.loads(line) for line in printed.splitlines()], reference(["one", "", "thré"])[0])


def test_a_tables_column_is_embedded(vectors, reference, tmp_path):
    (tmp_path / "in.csv").write_text("id;text\n007;one\n008;thré\n")
    assert stoker(vectors, "batch", tmp_path / "in.csv", "--embed", "text", "-o", tmp_path / "out.jsonl")[0] == 0
    rows = [json.loads(line) for line in (tmp_path / "out.jsonl").read_text().splitlines()]
    assert [row["id"] for row in rows] == ["007", "008"]
    assert_close([row["output"] for row in rows], reference(["one", "thré"])[0])


def test_openais_sdk_gets_the_same_embeddings(vectors, client):
    expected = torch.tensor(client.run("embed", {"texts": TEXTS}).result.embeddings)
    strict, asked = openai_client(vectors).embeddings, {"model": "vectors", "input": TEXTS}
    # The SDK asks for base64 by itself, and validates before it decodes.
    for made in (
        strict.create(**asked, encoding_format="float"),
        openai_client(vectors, strict=False).embeddings.create(**asked),
    ):
        torch.testing.assert_close(torch.tensor([item.embedding for item in made.data]), expected, atol=1e-5, rtol=0)
    short = torch.tensor(strict.create(**asked, encoding_format="float", dimensions=8).data[0].embedding)
    torch.testing.assert_close(short, expected[0, :8] / expected[0, :8].norm(), atol=1e-4, rtol=0)
    with pytest.raises(openai.BadRequestError, match="Must be texts"):
        strict.create(model="vectors", input=[[1, 2]])


def test_the_console_compares_the_texts(console, vectors):
    page = console(vectors, "new/embed")
    page.get_by_label("Texts").fill("The keeper lit the lamp.\nHe turned the light on.\n\nTaxes are due in April.\n")
    one, other, _ = torch.tensor(vectors.client.wait(submit(page)).result.embeddings)
    expect(page.locator(".likeness tr").nth(1).locator("td").nth(1)).to_have_text(f"{one @ other:.2f}")
    look(page, "embed")


def test_the_docs_examples(vectors, tmp_path):
    (tmp_path / "sentences.txt").write_text("One.\nTwo.\n")
    run_examples("docs/embeddings.md", vectors, tmp_path, "from stoker import Stoker; client = Stoker()")
    assert [len(json.loads(line)) for line in (tmp_path / "vectors.jsonl").read_text().splitlines()] == [384] * 2


def test_a_batch_line(client):
    made = through_a_batch(client, "/v1/embeddings", {"input": TEXTS[:2]})
    assert [len(item["embedding"]) for item in made["data"]] == [384, 384]
