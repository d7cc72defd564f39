"""The SDKs and agent frameworks, each on its defaults, against a real engine."""

import json
import subprocess
from pathlib import Path

import pytest

from tests.api.dialects.conftest import environment_of

pytestmark = pytest.mark.model

CLIENTS = [
    "openai",
    "anthropic",
    "agents",
    "pydantic-ai",
    "pydantic-ai-chat",
    "pydantic-ai-anthropic",
    "langchain",
    "langchain-responses",
    "langchain-anthropic",
]


@pytest.fixture(scope="module")
def answers(parrot, tmp_path_factory):
    python, key = environment_of("agent-clients", tmp_path_factory), parrot.settings.admin_key
    # None of this machine's own variables, which could name another server, a key or a tracer.
    variables = {
        "OPENAI_BASE_URL": f"{parrot.url}/v1",
        "OPENAI_API_KEY": key,
        "ANTHROPIC_BASE_URL": parrot.url,
        "ANTHROPIC_API_KEY": key,
        "OPENAI_AGENTS_DISABLE_TRACING": "1",
        "LANGSMITH_TRACING": "false",
        "OTEL_SDK_DISABLED": "true",
        "DO_NOT_TRACK": "1",
    }
    command = [python, "-W", "ignore", Path(__file__).with_name("agent_clients.py")]
    done = subprocess.run(command, env=variables, stdout=subprocess.PIPE, text=True, check=True)
    return json.loads(done.stdout.splitlines()[-1])


@pytest.mark.parametrize("name", CLIENTS)
def test_a_chat_a_stream_a_tool_loop_and_typed_output(answers, name):
    expected = ["Hello there.", "Hello there.", "Sunny in Oslo.", {"city": "Oslo", "people": 700000}]
    assert answers[name] == expected, answers[name][-1]
