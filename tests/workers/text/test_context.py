"""A model whose context is longer than its cache starts anyway, with a context that fits."""

import pytest
from transformers import AutoConfig

from tests.support.cluster import Cluster
from tests.workers.text.support import output_of, refusal
from tests.workers.text.tiny import WIDTH, tiny_model

pytestmark = pytest.mark.model

# Keys and values, in float32, in each of two layers.
TOKEN_BYTES = 2 * WIDTH * 4 * 2


def test_the_context_is_the_largest_power_of_two_that_the_cache_holds(servers, forks, tmp_path):
    tiny_model(folder := tmp_path / "model")
    AutoConfig.from_pretrained(folder, max_position_embeddings=131_072).save_pretrained(folder)
    model = {"source": str(folder), "engine": {"dtype": "float32", "kv_cache_memory_bytes": 1500 * TOKEN_BYTES}}
    with Cluster(servers, tmp_path, forks=forks, models={"long": model}) as cluster:
        client = cluster.start().client
        assert client.models()[0].limits.context_length == 1024
        # The default length is what the context leaves.
        for length in ({"max_new_tokens": 4}, {}):
            output = output_of(client, token_ids=[5] * 1020, ignore_eos=True, **length)
            assert (len(output.token_ids), output.finish_reason) == (4, "length")
        assert refusal(client, token_ids=[5] * 1025).code == "context_length_exceeded"
