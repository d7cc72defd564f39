"""The example workflow on real models: a recording, its transcript, a note for each segment, and embeddings."""

import json
import shutil
from types import SimpleNamespace

import numpy as np
import pytest

from stoker_schemas.config import Settings
from tests.support import command
from tests.support.cluster import ROOT
from tests.support.examples import run_examples
from tests.support.up import Up
from tests.support.waiting import until

EXAMPLE = ROOT / "examples/notes"


def submit(up):
    url = f"http://127.0.0.1:{up.port}"
    return command.output("workflow", EXAMPLE / "workflow.json", "--detach", "--url", url).strip()


def results(client, workflow_id):
    flow = client.wait_workflow(workflow_id)
    assert flow.status == "succeeded", flow
    [heard], notes, [index] = ([client.get(job) for job in step.jobs] for step in flow.steps.values())
    assert len(heard.result.segments) == len(notes) == len(index.result.embeddings) > 1
    return heard.text, [json.loads(note.text)["topic"] for note in notes], index.result.embeddings


@pytest.mark.model
@pytest.mark.timeout(900)
def test_a_workflow_gives_the_same_results_if_the_whole_stack_stops_midway(tmp_path):
    up = Up(tmp_path, (EXAMPLE / "stoker.toml").read_text())
    with up.running(300) as client:
        interrupted = submit(up)
        until(lambda: client.workflow(interrupted).steps["notes"].jobs, 400)
        assert not client.workflow(interrupted).steps["index"].jobs
    with up.running(300) as client:
        text, topics, embeddings = results(client, interrupted)
        *expected, expected_embeddings = results(client, submit(up))
        shutil.copy(ROOT / "examples/speech.opus", tmp_path / "meeting.m4a")
        stack = SimpleNamespace(url=f"http://127.0.0.1:{up.port}", settings=Settings())
        assert "succeeded" in run_examples("docs/workflows.md", stack, tmp_path)
    assert "safely home" in text
    assert [text, topics] == expected
    np.testing.assert_allclose(embeddings, expected_embeddings, atol=1e-5)
