"""Runs inside the GPU image, on a read-only root with no card, and does what a worker does before it needs one."""

import importlib
import shutil
import subprocess
import sys
from pathlib import Path

import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.backends.nvidia.driver import libcuda_dirs
from triton.compiler import ASTSource
from triton.runtime.build import compile_module_from_src

DRIVER = Path("/usr/local/nvidia")
EXTENSION = """
#include <Python.h>
static PyModuleDef module = {PyModuleDef_HEAD_INIT, "launcher"};
PyMODINIT_FUNC PyInit_launcher(void) { return PyModule_Create(&module); }
"""


@triton.jit
def double(values):
    tl.store(values, tl.load(values) * 2)


def import_the_engine():
    # FlashInfer makes its cache folder when it is imported.
    for name in ("vllm.v1.engine.async_llm", "flashinfer", "stoker_workers.text.runner"):
        importlib.import_module(name)


def compile_a_kernel_and_a_launcher():
    source = ASTSource(double, signature={"values": "*fp32"})
    kernel = triton.compile(source, target=GPUTarget("cuda", arch=90, warp_size=32))
    assert kernel.asm["cubin"].startswith(b"\x7fELF")
    assert compile_module_from_src(EXTENSION, "launcher").__name__ == "launcher"


def find_the_driver():
    """Empty files with the driver's names show whether the loader, Triton and the shell look there."""
    for folder in ("lib64", "bin"):
        (DRIVER / folder).mkdir()
    subprocess.run(["gcc", "-shared", "-x", "c", "/dev/null", "-o", DRIVER / "lib64/libcuda.so.1"], check=True)
    (DRIVER / "bin/nvidia-smi").touch(mode=0o755)
    subprocess.run([sys.executable, "-c", "import ctypes; ctypes.CDLL('libcuda.so.1')"], check=True)
    assert libcuda_dirs() == [str(DRIVER / "lib64")]
    assert shutil.which("nvidia-smi") == str(DRIVER / "bin/nvidia-smi")


if __name__ == "__main__":
    import_the_engine()
    compile_a_kernel_and_a_launcher()
    find_the_driver()
