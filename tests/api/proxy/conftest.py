import pytest

from stoker_cli.stack.servers import free_port
from tests.support.cluster import Cluster, scripted_model
from tests.support.nginx import Nginx, as_documented


@pytest.fixture(scope="package")
def proxied(servers, tmp_path_factory):
    """Two replicas behind the documented nginx, whose address with its prefix is `public_url`.

    Only `scripted` has a worker. A third replica, outside that nginx, sends keep-alives often.
    """
    folder, port = tmp_path_factory.mktemp("proxied"), free_port()
    models = {
        "scripted": scripted_model(slots=16),
        "idle": scripted_model(),
        "ears": scripted_model(task="whisper"),
        "art": scripted_model(task="image"),
    }
    settings = {"admin_key": "the-first-admin-key", "public_url": f"http://127.0.0.1:{port}/stoker"}
    with Cluster(servers, folder, models=models, **settings) as cluster:
        cluster.start_api(wait=False)
        cluster.start_api(wait=False)
        cluster.start_api(wait=False, keepalive_seconds=0.2, retry_grace_seconds=2)
        cluster.start(apis=0)
        with Nginx(folder / "nginx", as_documented(*cluster.apis[:2]), port):
            yield cluster
        assert "Traceback" not in cluster.logs()
