import contextlib
import gc
import itertools
import os
import signal
import sys
from pathlib import Path

import hypothesis
import pytest

pytest.register_assert_rewrite("tests.support", "tests.workers.text.support")

from stoker_schemas.config import Settings  # noqa: E402
from stoker_store.redis.tickets import celery_app  # noqa: E402
from stoker_store.store import Store  # noqa: E402
from tests.support.cluster import ONE_THREAD, Cluster, Servers, scripted_model  # noqa: E402
from tests.support.groups import for_this_group, stop_clusters  # noqa: E402
from tests.support.scheduling import WITH_A_MODEL  # noqa: E402

# A shell starts background jobs with Ctrl-C ignored, and the commands under test would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)
# So does `nohup` with hangups.
signal.signal(signal.SIGHUP, signal.SIG_DFL)

# Every test starts processes, which would each compile the source again.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
sys.dont_write_bytecode = False

os.environ.update(ONE_THREAD)
# Collecting the tests imports PyTorch and vLLM, whose objects the collector would otherwise keep walking.
gc.set_threshold(20_000)

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None)
hypothesis.settings.load_profile("seeded")

pytest_plugins = [f"tests.support.{name}" for name in ("browser", "failures", "groups", "models", "scheduling")]

_API_TESTS = Path(__file__).with_name("api")
# Fixtures that files in several folders use. A file that uses two goes with the later one.
_SHARED_CLUSTERS = ("keyed", "dialect_cluster", "text_cluster")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """`make test` runs two processes. Tests that share an engine or a cluster go to the same one."""
    cluster_of = {item.path: name for name in _SHARED_CLUSTERS for item in items if name in item.fixturenames}
    groups = {item: cluster_of.get(item.path) or _group_of(item.path) for item in items}
    with_a_model = {group for item, group in groups.items() if item.get_closest_marker("model")}
    for item, group in groups.items():
        item.add_marker(pytest.mark.xdist_group(WITH_A_MODEL + group if group in with_a_model else group))


def pytest_collection_finish():
    gc.freeze()


def pytest_unconfigure():
    # Or the exit takes 9 s.
    gc.freeze()


def _group_of(path):
    folder = path.parent.name
    if path.is_relative_to(_API_TESTS) and folder != "console":
        return "api"
    return folder + path.stem if folder in ("beam", "cli", "faults", "text") else folder


@pytest.fixture(scope="session")
def servers(tmp_path_factory):
    # Autovacuum would visit each of the hundreds of databases that tests leave, every minute.
    servers = Servers(tmp_path_factory.mktemp("servers"), fsync="off", autovacuum="off")
    servers.make_signing_in_cheap()
    yield servers
    try:
        stop_clusters()
    finally:
        servers.stop()


@pytest.fixture
def settings(servers):
    return Settings(**servers.settings())


@pytest.fixture
async def store(settings):
    # Or the tickets' thread imports all this, and adds loggers while pytest is iterating over them.
    with celery_app(settings.redis_url).connection_for_write() as connection:
        connection.connect()
    store = Store(settings)
    yield store
    await store.close()


@pytest.fixture(scope="module")
def shared(servers, tmp_path_factory):
    """Two API replicas for tests that break nothing. `single` has one slot, and `unserved` has no worker."""
    models = {
        "scripted": scripted_model(aliases=["alias"], engine={"context_length": 100_000, "vocab_size": 1000}),
        "single": scripted_model(slots=1),
        "unserved": scripted_model(min_workers=0, max_workers=3),
        "ears": scripted_model(task="whisper"),
    }

    @contextlib.contextmanager
    def start():
        with Cluster(servers, tmp_path_factory.mktemp("shared"), models=models) as cluster:
            yield cluster.start(apis=2, workers=["scripted", "single"])
            assert "Traceback" not in cluster.logs()

    return for_this_group("shared", start)


@pytest.fixture
def cluster(shared):
    # Or each of its tests would wait out its time for a process that is gone.
    assert all(part.alive for part in (*shared.apis, *shared.workers))
    yield shared
    shared.client.cancel_many(all=True)


@pytest.fixture
def client(cluster):
    return cluster.client


@pytest.fixture
def http(cluster):
    return cluster.http


@pytest.fixture
def deploy(servers, tmp_path):
    """Makes deployments of the test's own, with nothing started yet."""
    numbers = itertools.count()
    with contextlib.ExitStack() as stack:

        def make(on=servers, **settings):
            return stack.enter_context(Cluster(on, tmp_path / f"cluster-{next(numbers)}", **settings))

        yield make


@pytest.fixture
def failing_cluster(deploy, tmp_path):
    """Its one model, `broken`, fails to load for lack of weights."""
    (gate := tmp_path / "gate").write_text("No weights.")
    cluster = deploy(models={"broken": scripted_model(engine={"fail_while_exists": str(gate)})}).start(workers=())
    cluster.start_worker(wait=False)
    return cluster
