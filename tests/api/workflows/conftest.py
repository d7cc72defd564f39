import pytest

from tests.api.workflows.support import SECRET, Site
from tests.support.cluster import Cluster, scripted_model
from tests.support.waiting import until


@pytest.fixture(scope="package")
def site():
    with Site() as site:
        yield site


@pytest.fixture(scope="package")
def flows(servers, site, tmp_path_factory):
    """Two replicas. Only `scripted` and `reader` have workers."""
    models = {
        "scripted": scripted_model(),
        "unserved": scripted_model(min_workers=0, max_workers=3),
        "ears": scripted_model(task="whisper"),
        "reader": {"task": "custom", "source": "tests.api.workflows.support:Reader"},
    }
    settings = {
        "admin_key": "the-first-admin-key",
        "tenants": {
            "default": {"webhook_secret": SECRET, "input_prefixes": [f"{site.url}/open/"]},
            "small": {"max_queued": 8},
        },
        "limits": {"max_fetch_seconds": 4, "max_upload_bytes": 100_000, "max_body_bytes": 200_000},
        "webhook_networks": ["127.0.0.1/32"],
        "input_networks": ["127.0.0.1/32"],
    }
    with Cluster(servers, tmp_path_factory.mktemp("flows"), models=models, **settings) as cluster:
        cluster.start(apis=2, workers=["scripted", "reader"])
        # A replica knows which of a custom model's options are files within a tick of its load.
        for api in cluster.apis:
            with cluster.client_with(settings["admin_key"], api) as client:
                until(lambda: client.model("reader").loaded)
        yield cluster
        assert "Traceback" not in cluster.logs()


@pytest.fixture
def cluster(flows):
    yield flows
    flows.client.cancel_many(all=True)
