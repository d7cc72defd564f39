"""`usage.cached_tokens` is what the real engine did not read again."""

import openai
import pytest

pytestmark = pytest.mark.model

BLOCK = 32


@pytest.mark.parametrize(
    ("kind", "options", "first_id"), [("generation", {"n": 2, "seed": 1}, 1000), ("beam", {"num_beams": 2}, 2000)]
)
def test_a_second_job_finds_the_first_ones_whole_blocks(text_cluster, kind, options, first_id):
    shared = list(range(first_id, first_id + 2 * BLOCK + 5))
    inputs = [{"token_ids": [*shared, last], "max_new_tokens": 2} | options for last in (7, 8)]
    assert [text_cluster.client.run(kind, given).result.usage.cached_tokens for given in inputs] == [0, 2 * BLOCK]


def test_openais_sdk_reads_them(text_cluster):
    with openai.OpenAI(base_url=f"{text_cluster.url}/v1", api_key="none") as client:
        options = {"model": "chat", "prompt": list(range(3000, 3001 + BLOCK)), "max_tokens": 1}
        usages = [client.completions.create(**options).usage for _ in range(2)]
    assert [usage.prompt_tokens_details.cached_tokens for usage in usages] == [0, BLOCK]
