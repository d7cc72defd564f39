"""`rerank` jobs on the real engine, against transformers' own scores."""

import pytest
import torch
from playwright.sync_api import expect
from transformers import AutoModelForSequenceClassification, AutoTokenizer

from stoker import ApiError
from stoker_workers.embed.pairs import PairEncoder
from tests.support.browser import HTML, look, submit
from tests.support.clients import through_a_batch
from tests.support.cluster import Cluster, frozen
from tests.support.examples import run_examples
from tests.support.waiting import until
from tests.workers.text.support import finished, stoker

pytestmark = pytest.mark.model

MARCO = "cross-encoder/ms-marco-MiniLM-L6-v2"
QUERY = "What warns ships at night?"
DOCUMENTS = ["Bread needs an hour to rise.", "A lighthouse warns ships after dark.", "", "Ein Schiff 🦉 bei\0 Nacht."]


@pytest.fixture(scope="module")
def cluster(servers, forks, tmp_path_factory):
    models = {"ranker": {"task": "rerank", "source": MARCO, "engine": {"dtype": "float32"}}}
    with Cluster(servers, tmp_path_factory.mktemp("rerank"), forks=forks, models=models, lease_seconds=5) as cluster:
        yield cluster.start()


@pytest.fixture(scope="module")
def reference():
    model, tokenizer = AutoModelForSequenceClassification.from_pretrained(MARCO), AutoTokenizer.from_pretrained(MARCO)

    @torch.no_grad()
    def scores(query, documents):
        batch = tokenizer([query] * len(documents), documents, padding=True, truncation=True, return_tensors="pt")
        return model(**batch).logits[:, 0].tolist(), batch["attention_mask"].sum().item()

    return scores


def by_index(results):
    return [ranked.score for ranked in sorted(results, key=lambda ranked: ranked.index)]


def test_scores_of_jobs_that_share_the_batch_equal_transformers(client, reference):
    queries = [QUERY, "How long does bread take?"]
    jobs = [client.submit("rerank", {"query": query, "documents": DOCUMENTS}) for query in queries]
    for query, job, best in zip(queries, jobs, (1, 0), strict=True):
        result, (scores, tokens) = finished(client, job).result, reference(query, DOCUMENTS)
        assert (by_index(result.results), result.usage.prompt_tokens) == (pytest.approx(scores, abs=1e-3), tokens)
        assert (result.results[0].index, [one.score for one in result.results]) == (
            best,
            sorted(by_index(result.results))[::-1],
        )
    [only] = client.run("rerank", {"query": QUERY, "documents": DOCUMENTS, "top_n": 1}).result.results
    assert only.index == 1


def test_a_long_pair_is_refused_by_name_or_cut_as_transformers_cuts_it(client, reference):
    given = {"query": QUERY, "documents": ["short", "ships at night " * 300]}
    with pytest.raises(ApiError, match=r"documents\.1.*truncate"):
        client.submit("rerank", given)
    assert client.run("rerank", {"query": "a" + " " * 20_000, "documents": "b"}).error.param == "input.query"
    job = finished(client, client.submit("rerank", given | {"truncate": True}))
    assert by_index(job.result.results) == pytest.approx(reference(**given)[0], abs=1e-3)
    assert [warning.code for warning in job.warnings] == ["text_truncated"]


@pytest.mark.parametrize(("query", "document"), [(3, 30), (30, 3), (20, 30), (30, 30)])
def test_the_longer_text_gives_way_first(query, document):
    tokenizer, texts = AutoTokenizer.from_pretrained(MARCO), ("ship " * query, "lamp " * document)
    pair = PairEncoder(tokenizer, None, 16, True).cut(*texts)
    expected = tokenizer(*texts, truncation=True, max_length=16)
    assert (pair.ids, pair.document_start) == (expected.input_ids, expected.token_type_ids.count(0))


def test_a_template_lays_the_pair_out_and_survives_a_cut():
    tokenizer = AutoTokenizer.from_pretrained(MARCO)
    template = "{% for turn in messages %}{{ turn.role }}: {{ turn.content }} {% endfor %}yes?"
    pair = PairEncoder(tokenizer, template, 9, False).cut("ship", "lamp " * 30)
    assert tokenizer.decode(pair.ids) == "query : ship document : lamp lamp yes?"


def test_the_shared_route_a_batch_the_command_and_the_docs(cluster, tmp_path):
    body = {"query": QUERY, "documents": [DOCUMENTS[0], {"text": DOCUMENTS[1]}], "top_n": 1}
    answer = cluster.http.post("/v1/rerank", json=body).json()
    [best] = answer["results"]
    assert (best["index"], best["document"], answer["usage"]["total_tokens"] > 20) == (1, {"text": DOCUMENTS[1]}, True)
    line = through_a_batch(cluster.client, "/v1/rerank", body | {"return_documents": False})
    assert line["results"] == [{"index": 1, "relevance_score": pytest.approx(best["relevance_score"], abs=1e-3)}]
    refused = cluster.http.post("/v1/rerank", json=body | {"documents": [{"image": "a"}]})
    assert (refused.status_code, refused.json()["error"]["param"]) == (400, "documents.0")

    code, out, _ = stoker(cluster, "rerank", QUERY, "--lines", "-", "-n", 1, stdin="\r\n".join(DOCUMENTS[:2]).encode())
    assert (code, out.split("\t")[1:]) == (0, ["1", f"{DOCUMENTS[1]}\n"])
    assert "A lighthouse marks" in run_examples("docs/reranking.md", cluster, tmp_path)


def test_the_console_shows_the_ranking(console, cluster):
    page = console(cluster, "new/rerank")
    page.get_by_label("Query").fill(QUERY)
    page.get_by_label("Documents").fill(f"{HTML}\n{DOCUMENTS[1]}")
    submit(page)
    expect(page.locator(".ranking .text")).to_have_text([DOCUMENTS[1], HTML])
    look(page, "rerank")


def test_a_job_that_lost_its_worker_scores_only_what_is_left(cluster, client):
    job = client.submit("rerank", {"query": QUERY, "documents": [f"Ship number {n} sails." for n in range(600)]})
    seen = next(event.data["progress"]["done"] for event in client.stream(job) if event.type == "progress")
    with frozen(cluster.workers[0]):
        until(lambda: client.get(job).status == "queued")
    job, events = client.wait(job), list(client.stream(job))
    second_start = max(at for at, event in enumerate(events) if event.type == "started")
    after = next(event.data["progress"]["done"] for event in events[second_start:] if event.type == "progress")
    assert (job.attempt, after > seen, sorted(one.index for one in job.result.results)) == (2, True, list(range(600)))
