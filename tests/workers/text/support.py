"""What transformers makes of a job's input, and ways to run many jobs."""

import contextlib
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import torch

from stoker import ApiError
from tests.support import command
from tests.support.events import check_stream, rewinds
from tests.support.models import reference_model, reference_tokenizer
from tests.support.waiting import until

STORY = "The lighthouse keeper climbed the stairs and"
COUNTING = "1, 2, 3, 4, 5, 6,"
QUESTION = [{"role": "user", "content": "What is the capital of France?"}]


def prompt_ids(given, tokenizer=None):
    tokenizer = tokenizer or reference_tokenizer()
    if given.get("apply_chat_template"):
        given = given | {"messages": [{"role": "user", "content": given["prompt"]}]}
    if "messages" in given:
        going_on = given.get("continue_final_message", False)
        ids = tokenizer.apply_chat_template(
            given["messages"], add_generation_prompt=not going_on, continue_final_message=going_on
        )["input_ids"]
    else:
        ids = given.get("token_ids") or tokenizer(given["prompt"])["input_ids"]
    return ids[-given.get("truncate", 0) :]


def greedy(ids, model=None, **options):
    """The new tokens, for options of transformers' `generate`."""
    prompt = torch.tensor([ids])
    options |= {"do_sample": False, "attention_mask": torch.ones_like(prompt), "pad_token_id": 0}
    return (model or reference_model()).generate(prompt, **options)[0, len(ids) :].tolist()


@torch.no_grad()
def log_probabilities(ids, model=None):
    """Row i is the distribution of the token after `ids[i]`."""
    return (model or reference_model())(torch.tensor([ids])).logits[0].float().log_softmax(-1)


def warped(scores, temperature=1.0, top_k=None, top_p=None, min_p=None, typical_p=None, min_tokens_to_keep=1):
    """Through transformers' warpers, in its order."""
    import transformers as hf

    scores = scores / temperature
    for value, warper in [(top_k, hf.TopKLogitsWarper), (top_p, hf.TopPLogitsWarper), (min_p, hf.MinPLogitsWarper)]:
        scores = warper(value)(None, scores) if value else scores
    return (
        hf.TypicalLogitsWarper(typical_p, min_tokens_to_keep=min_tokens_to_keep)(None, scores) if typical_p else scores
    )


def submit_all(client, inputs, **options):
    return {name: client.submit("generation", given, **options) for name, given in inputs.items()}


def finished(client, job):
    """The job once it has succeeded, with the contract of its stream checked."""
    events = list(client.stream(job))
    job = check_stream(events)
    assert job.status == "succeeded", job.error
    assert not rewinds(events)
    return job


def output_of(client, model=None, **given):
    return finished(client, client.submit("generation", given, model=model)).result.outputs[0]


def gauges(client):
    """Of the newest worker: one that was killed stays in the list for a lease."""
    return client.workers()[-1].engine


def tokens_written(job):
    """By the output that has the fewest."""
    if job.result and job.result.outputs:
        return min(len(output.token_ids) for output in job.result.outputs)
    return job.progress.done if job.progress else 0


@contextlib.contextmanager
def followed(client, jobs, tokens):
    """Subscribes to the jobs, and enters once each has written this many tokens. Yields a future of events for each."""
    with ThreadPoolExecutor(len(jobs)) as pool:
        streams = {name: pool.submit(list, client.stream(job)) for name, job in jobs.items()}
        try:
            for name, job in jobs.items():
                until(lambda job=job: tokens_written(client.get(job)) >= tokens, 90, f"{name} wrote too little")
            yield streams
        except BaseException:
            client.cancel_many(all=True)
            raise


def refusal(client, model=None, **given):
    """The error of a job that is refused, whether by the API or by its worker."""
    try:
        job = client.run("generation", given, model=model)
    except ApiError as error:
        if error.status != 422:
            raise
        return SimpleNamespace(**vars(error), message=str(error))
    assert (job.status, job.attempt, job.error.type) == ("failed", 1, "invalid_request_error")
    return job.error


def stoker(cluster, *arguments, stdin=b""):
    process = command.start(cluster.url, *arguments, env={"STOKER_API_KEY": cluster.settings.admin_key or ""})
    out, err = process.communicate(stdin)
    return process.returncode, out.decode(), err.decode()
