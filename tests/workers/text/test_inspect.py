"""`inspect` jobs, against transformers' own outputs."""

import math

import pytest
import torch
from playwright.sync_api import expect
from safetensors.torch import load, load_file

from stoker import ApiError
from tests.support.browser import look, submit
from tests.support.examples import run_examples
from tests.support.models import SMOLLM
from tests.workers.text.support import QUESTION, finished, prompt_ids, stoker

pytestmark = pytest.mark.model

TEXT = "The capital of France is Paris, and that of Italy is"
ALL = {"attention": True, "hidden_states": True, "logits": True}


@pytest.fixture(scope="module")
def reference():
    from transformers import AutoModelForCausalLM

    model = AutoModelForCausalLM.from_pretrained(SMOLLM, dtype=torch.float32, attn_implementation="eager")
    ids = torch.tensor([prompt_ids({"prompt": TEXT})])
    return model.requires_grad_(False), ids[0], model(ids, output_attentions=True, output_hidden_states=True)


def inspected(client, **given):
    result = finished(client, client.submit("inspect", given)).result
    return result, result.tensors and load(client.download(result.tensors.file_id))


def test_scores_and_tensors_equal_transformers(client, reference):
    _, ids, expected = reference
    result, tensors = inspected(client, prompt=TEXT, **ALL)
    wanted = {
        "attention": torch.cat(expected.attentions),
        "hidden_states": torch.cat(expected.hidden_states),
        "logits": expected.logits[0],
    }
    torch.testing.assert_close(tensors, wanted, atol=2e-3, rtol=1e-3)
    assert result.shapes == {name: list(tensor.shape) for name, tensor in wanted.items()}

    logprobs = expected.logits[0, :-1].log_softmax(1)
    entropies = torch.distributions.Categorical(logits=logprobs).entropy()
    first, *rest = result.tokens
    assert ("".join(token.text for token in result.tokens), first.logprob, first.confidence) == (TEXT, None, None)
    assert [token.logprob for token in rest] == pytest.approx(
        logprobs.gather(1, ids[1:, None])[:, 0].tolist(), abs=1e-3
    )
    assert [token.confidence for token in rest] == pytest.approx((1 - entropies / math.log(49_152)).tolist(), abs=1e-3)


def test_chosen_layers_and_their_guesses(client, reference):
    model, _, expected = reference
    result, tensors = inspected(client, prompt=TEXT, attention=True, hidden_states=True, lens=3, layers=[20, -1])
    assert result.layers == [20, 29]
    torch.testing.assert_close(tensors["attention"], torch.cat(expected.attentions)[[20, 29]], atol=1e-4, rtol=0)
    torch.testing.assert_close(
        tensors["hidden_states"], torch.cat(expected.hidden_states)[[0, 21, 30]], atol=2e-3, rtol=1e-3
    )
    by_layer = [model.lm_head(model.model.norm(expected.hidden_states[21][0])), expected.logits[0]]
    best = torch.stack(by_layer, 1).topk(3).indices.tolist()
    assert [[[guess.id for guess in layer] for layer in token.lens] for token in result.tokens] == best
    assert result.tokens[-1].lens[-1][0].text == " Rome"


def test_a_chat_longer_than_one_pass_of_the_head_is_scored_as_the_engine_scores_it(client):
    given = {"messages": [*QUESTION, {"role": "assistant", "content": "Paris. " * 60}]}
    scored = client.submit("generation", given | {"prompt_logprobs": 0, "max_new_tokens": 1})
    result, tensors = inspected(client, **given)
    expected = [token.logprob for token in finished(client, scored).result.prompt_tokens]
    assert (tensors, len(expected) > 128) == (None, True)
    assert [token.logprob for token in result.tokens] == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize(
    ("given", "option", "cause"),
    [
        ({"prompt": "word " * 200, "attention": True}, "attention", "max_tensor_bytes"),
        ({"prompt": "word " * 200, "lens": 100}, "lens", "guesses"),
        ({"prompt": "a", "lens": True, "layers": 30}, "layers", "0 to 29"),
    ],
)
def test_too_much_is_refused_before_it_is_worked_out(client, given, option, cause):
    job = client.run("inspect", given)
    assert (job.error.param, cause in job.error.message, job.progress) == (f"input.{option}", True, None)


def test_a_text_beyond_the_context_is_refused_at_once(client):
    with pytest.raises(ApiError, match="inspects up to 1024 tokens"):
        client.submit("inspect", {"prompt": "word " * 2000})


def test_a_cancel_stops_it_between_layers(client):
    job = client.submit("inspect", {"prompt": "word " * 1000})
    next(event for event in client.stream(job) if event.type == "progress")
    client.cancel(job)
    job = client.wait(job)
    assert (job.status, job.progress.unit, job.progress.done < 30) == ("cancelled", "layers", True)


def test_the_command_and_the_docs(text_cluster, tmp_path):
    code, out, _ = stoker(text_cluster, "inspect", TEXT, "--lens", 2, "--layer", -1, "--logits", "-o", tmp_path / "t")
    assert (code, "' Paris'" in out, "' Rome'" in out, list(load_file(tmp_path / "t"))) == (0, True, True, ["logits"])
    assert "(2, 9, 5, 5)" in run_examples("docs/inspect.md", text_cluster, tmp_path)


def test_the_console_shows_the_attention_and_the_guesses(console, text_cluster, reference):
    page = console(text_cluster, "new/inspect")
    page.get_by_label("Text", exact=True).fill(TEXT)
    submit(page)
    expect(page.locator(".lens tr").last).to_contain_text('" Rome"')
    page.get_by_label("Layer", exact=False).select_option("7")
    page.get_by_label("Head").select_option("2")
    page.locator(".tokens button").nth(5).click()
    weights = reference[2].attentions[7][0, 2, 5, :6]
    expect(page.locator(".attended .token")).to_have_count(6)
    titles = page.locator(".attended .token").evaluate_all("all => all.map(token => parseFloat(token.title))")
    assert titles == pytest.approx((100 * weights).tolist(), abs=0.06)
    look(page, "inspect")
