"""Deployments that tests in several folders share. A module chooses one by overriding `cluster`."""

import pytest

from tests.support.cluster import Cluster, scripted_model

TENANTS = {
    "vip": {"max_priority": 5},
    "small": {"max_running": 2, "max_queued": 6, "models": ["second"]},
    "slow": {"requests_per_second": 0.01},
}


@pytest.fixture(scope="package")
def keyed(servers, tmp_path_factory):
    """A deployment with keys. `scripted` has two slots, `second` eight, and `ears` no worker."""
    models = {"scripted": scripted_model(slots=2), "second": scripted_model(), "ears": scripted_model(task="whisper")}
    settings = {"admin_key": "the-first-admin-key", "cors_origins": ["https://app.example"], "log_format": "json"}
    with Cluster(servers, tmp_path_factory.mktemp("keyed"), models=models, tenants=TENANTS, **settings) as cluster:
        yield cluster.start(apis=2, workers=["scripted", "second"])


@pytest.fixture(scope="package")
def dialect_cluster(servers, tmp_path_factory):
    """Scripted. `idle` has no worker, `small` may queue two jobs, and `slow` may hardly ask."""
    models = {"scripted": scripted_model(engine={"context_length": 100_000}), "idle": scripted_model()}
    tenants = {"small": {"max_queued": 2}, "slow": {"requests_per_second": 0.01}}
    settings = {"models": models, "tenants": tenants, "admin_key": "the-first-admin-key", "lease_seconds": 3}
    with Cluster(servers, tmp_path_factory.mktemp("dialects"), **settings) as cluster:
        yield cluster.start()
        assert "Traceback" not in cluster.logs()


@pytest.fixture
def tenant(keyed):
    """Makes a client, with its `key`, for a tenant of `keyed`. Its jobs are cancelled afterwards."""
    made = []

    def make(name):
        made.append(keyed.client_with(key := keyed.new_key(name)))
        made[-1].key = key
        return made[-1]

    yield make
    for client in made:
        client.cancel_many(all=True)
        client.close()
