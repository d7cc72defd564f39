import pytest

from stoker_schemas.hardware import gpus
from tests.gpu_runner import checkpoints
from tests.gpu_runner.cases import BEAMS, CACHE_BLOCKS, GREEDY, SAMPLED, STEP_TOKENS, possible
from tests.gpu_runner.forking import ForkingCluster, start_fork_server
from tests.gpu_runner.pool import Pool, probed
from tests.support.cluster import Cluster

_LOOKUP = {"num_speculative_tokens": 2, "prompt_lookup_min": 1, "prompt_lookup_max": 3}
# Unless told otherwise, vLLM schedules asynchronously on a card. Of its two n-gram methods, only `ngram_gpu` allows it.
MODES = {
    "async": {},
    "sync": {"async_scheduling": False},
    "async-ngram": {"speculative_config": _LOOKUP | {"method": "ngram_gpu"}},
    "sync-ngram": {"speculative_config": _LOOKUP | {"method": "ngram"}},
}


@pytest.fixture(scope="package")
def folder(tmp_path_factory):
    if not gpus():
        start_fork_server()
    return tmp_path_factory.mktemp("gpu-runner")


@pytest.fixture(scope="package")
def model(folder):
    """transformers' form of the text model."""
    return checkpoints.text(folder / "text")


@pytest.fixture(scope="package")
def service(servers, folder, model):
    """An API that knows every model, and no worker yet."""
    small = {"max_num_seqs": 64, "max_num_batched_tokens": STEP_TOKENS, "num_gpu_blocks_override": CACHE_BLOCKS}
    models = {
        name: {
            "source": str(folder / "text"),
            "slots": 48,
            "logits_processors": ["tests.gpu_runner.cases:favour_successor"],
            "engine": probed(folder / "journals" / name, **small | mode),
        }
        for name, mode in MODES.items()
    }
    with (Cluster if gpus() else ForkingCluster)(servers, folder, models=models) as cluster:
        yield cluster.start(workers=())


@pytest.fixture(scope="package", params=MODES)
def pool(service, request):
    """A worker for the text model, in each mode in turn."""
    with Pool(service, request.param) as pool:
        yield pool


@pytest.fixture(scope="package")
def batch(pool):
    """The finished job of each case."""
    return pool.run_together(possible(BEAMS | GREEDY | SAMPLED, pool.settings))
