import pytest

from tests.support.cluster import Cluster
from tests.workers.whisper.texts import TINY


@pytest.fixture(scope="package")
def ears(servers, tmp_path_factory):
    models = {"ears": {"task": "whisper", "source": TINY, "slots": 4, "engine": {"max_windows": 4}}}
    models["voice"] = {"task": "speech", "source": "auto"}
    with Cluster(servers, tmp_path_factory.mktemp("whisper"), models=models, lease_seconds=15) as cluster:
        cluster.start_api(wait=False)
        cluster.start_worker()
        yield cluster.start(apis=0, workers=())
        assert "Traceback" not in cluster.logs()
