import pytest

from tests.support.cluster import Cluster
from tests.workers.gpu_runner import checkpoints
from tests.workers.gpu_runner.cases import BEAMS, GREEDY, MODES, SAMPLED, SMALL_CACHE_BLOCKS, STEP_TOKENS, possible
from tests.workers.gpu_runner.pool import Pool, interpreter_preload, probed
from tests.workers.text.tiny import tiny_adapter

_SMALL = {"max_num_seqs": 64, "max_num_batched_tokens": STEP_TOKENS}
_ADAPTER_RANKS = {"small": 4, "large": 16}


@pytest.fixture(scope="package")
def v2_forks():
    return interpreter_preload()


@pytest.fixture(scope="package")
def folder(tmp_path_factory, v2_forks):
    """The warm process imports while the checkpoints are written."""
    return tmp_path_factory.mktemp("gpu-runner")


@pytest.fixture(scope="package")
def model(folder):
    """Writes the checkpoint, and gives transformers' model of it, as do the three fixtures below."""
    return checkpoints.text(folder / "text")


@pytest.fixture(scope="package")
def adapted_models(folder, model):
    return {name: tiny_adapter(model, folder / name, rank) for name, rank in _ADAPTER_RANKS.items()}


@pytest.fixture(scope="package")
def whisper_model(folder):
    return checkpoints.whisper(folder / "whisper")


@pytest.fixture(scope="package")
def embedding_model(folder):
    return checkpoints.embedding(folder / "embedding")


@pytest.fixture(scope="package")
def service(servers, v2_forks, folder):
    """An API that knows every model. A worker can start once its model's fixture has written the checkpoint."""
    processor = "tests.workers.gpu_runner.cases:favour_successor"
    text = {"source": str(folder / "text"), "slots": 48, "logits_processors": [processor]}
    lora = text | {"adapters": {name: str(folder / name) for name in _ADAPTER_RANKS}}
    whisper = {"task": "whisper", "source": str(folder / "whisper"), "slots": 16}
    embed = {"task": "embed", "source": str(folder / "embedding")}
    models = {}

    def add(name, config, **engine):
        models[name] = config | {"engine": probed(folder / "journals" / name) | engine}

    for name, mode in MODES.items():
        add(name, text, **_SMALL, **mode)
        add(f"{name}-small-cache", text, **mode, max_num_seqs=16, num_gpu_blocks_override=SMALL_CACHE_BLOCKS)
    for name in ("async", "sync"):
        add(f"{name}-whisper", whisper, **MODES[name], is_multilingual=True, max_windows=16)
    # The LoRA kernels take no float32.
    add("async-lora", lora, **_SMALL, dtype="float16")
    add("embed", embed)
    with Cluster(servers, folder, forks=v2_forks, models=models) as cluster:
        yield cluster.start(workers=())


@pytest.fixture(scope="package", params=MODES)
def pool(service, model, request):
    """A worker for the text model, in each mode in turn."""
    with Pool(service, request.param) as pool:
        yield pool


@pytest.fixture(scope="package")
def batch(pool):
    """The finished job of each case."""
    return pool.run_together(possible(BEAMS | GREEDY | SAMPLED, pool.settings))
