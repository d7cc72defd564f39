"""What the warm process imports first: vLLM's CPU build, changed so that it makes a GPU's choices."""

import importlib
import types

from tests.workers.gpu_runner import interpreter


def _offer_triton():
    """vLLM picks V2 by itself if it has Triton, which its CPU build takes only with a backend named `cpu`."""
    from triton.backends import backends

    backends["cpu"] = types.SimpleNamespace(driver=types.SimpleNamespace(is_active=lambda: False), compiler=None)


def _configure_as_for_a_gpu():
    from vllm.platforms.cpu import CpuPlatform

    configure = CpuPlatform.check_and_update_config

    def keep_the_gpus_choices(config):
        overlaps = config.scheduler_config.async_scheduling
        configure(config)
        config.scheduler_config.async_scheduling = overlaps
        # Or Stoker would swap in its CPU worker, which copies the blocks of beams in its own way.
        config.parallel_config.worker_cls = f"{additions.__name__}.Interpreted"

    CpuPlatform.check_and_update_config = staticmethod(keep_the_gpus_choices)


def _use_the_gpus_lora_kernels():
    from vllm.lora.ops.triton_ops import lora_shrink_op
    from vllm.platforms.cpu import CpuPlatform

    CpuPlatform.get_punica_wrapper = staticmethod(lambda: "vllm.lora.punica_wrapper.punica_gpu.PunicaWrapperGPU")
    # A card splits each sum 64 ways to keep its cores busy, and the interpreter would run the parts one by one.
    tuned = lora_shrink_op.get_lora_op_configs
    lora_shrink_op.get_lora_op_configs = lambda *args, **kwargs: tuned(*args, **kwargs) | {"split_k": 1}


_offer_triton()
interpreter.install()

# This replaces CUDA's streams and pinned memory, so it comes before the rest of vLLM.
from vllm.v1.worker.cpu_worker import CPUWorker  # noqa: E402

from stoker_workers.engine import additions  # noqa: E402

additions.Interpreted = type("Interpreted", (additions.Additions, CPUWorker), {})

_configure_as_for_a_gpu()
_use_the_gpus_lora_kernels()
importlib.import_module("vllm.v1.worker.cpu.model_runner")
