"""A released replica and a new one stream the jobs of each other's workers, through one Redis."""

import pytest

from tests.support.cluster import scripted_model
from tests.support.events import check_stream, read_until
from tests.support.scripted import script

pytestmark = pytest.mark.slow


def test_small_and_large_events_reach_both_replicas_from_both_workers(release, deploy, tmp_path):
    cluster = deploy(models={"new": scripted_model(), "old": scripted_model()}, lease_seconds=3, checkpoint_seconds=0.2)
    cluster.start_api(wait=False, env=release.env)
    cluster.start_worker("old", wait=False, env=release.env)
    cluster.start(workers=["new"])
    clients = [cluster.client_with(None, api) for api in cluster.apis]
    for model in ("new", "old"):
        for text in ("word ", "x" * 200_000):
            gate = tmp_path / f"{model}-{len(text)}"
            job = clients[0].submit(
                "generation", script(3, text=text, then="pause", at=1, until=str(gate)), model=model
            )
            streams = [client.stream(job) for client in clients]
            seen = [read_until(stream, [], 1) for stream in streams]
            gate.touch()
            assert [client.wait(job).text for client in clients] == [text * 3] * 2
            for events, stream in zip(seen, streams, strict=True):
                assert check_stream([*events, *stream]).text == text * 3
    assert "Traceback" not in cluster.logs()
