"""Other projects' clients, pointed at a cluster."""

import json

import anthropic
import openai
from huggingface_hub import InferenceClient

from tests.support.waiting import until


def openai_client(cluster, key=None, strict=True, replica=0, **options):
    key = key or cluster.settings.admin_key or "none"
    return openai.OpenAI(
        base_url=f"{cluster.apis[replica].url}/v1",
        api_key=key,
        _strict_response_validation=strict,
        **{"max_retries": 0} | options,
    )


def anthropic_client(cluster, key=None):
    key = key or cluster.settings.admin_key or "none"
    return anthropic.Anthropic(base_url=cluster.url, api_key=key, _strict_response_validation=True, max_retries=0)


def hub_client(cluster, path="", key=None):
    return InferenceClient(
        cluster.url + path, provider="hf-inference", api_key=key or cluster.settings.admin_key or "none"
    )


def through_a_batch(client, url, body):
    """The answer that a batch of this one line gets."""
    batch = client.create_batch(client.upload(json.dumps({"url": url, "body": body}).encode()))
    batch = until(lambda: (now := client.batch(batch.id)).ended and now, 100)
    assert batch.output_file_id, client.download(batch.error_file_id)
    return json.loads(client.download(batch.output_file_id))["response"]["body"]
