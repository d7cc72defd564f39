"""PyTorch for a CPU, from conda-forge. PyPI's build for Linux brings 4 GB of CUDA libraries.

It gets a folder inside the environment, and a `.pth` file puts just its own packages on Python's path.
"""

import shutil
import sys
import sysconfig
from collections.abc import Iterable
from pathlib import Path

from stoker_workers import conda

_PREFIX = Path(sys.prefix, "share", "stoker", "torch")
_PATH_FILE = Path(sysconfig.get_path("purelib"), "stoker_cpu_torch.pth")
_PACKAGES = ("torch", "torchgen", "functorch", "torchvision", "torch-*.dist-info", "torchvision-*.dist-info")
_UNUSED = (
    *("bin/python*", "lib/libpython*", "lib/libprotoc*", "lib/libomp?.so"),
    # MKL for other languages, integer sizes and ways of threading, and for CPUs that are too old for vLLM.
    *(f"lib/libmkl_*{part}*" for part in ("gf", "ilp64", "tbb", "intel_thread", "sequential", "scalapack", "mc3")),
)


def install(torch: str, torchvision: str) -> None:
    """Takes their versions. Raises `ConfigError`."""
    python = sysconfig.get_python_version()
    if (prefix := _PREFIX / f"{torch}-{torchvision}").parent.exists() and not prefix.exists():
        remove()
    specs = [f"pytorch =={torch} cpu_mkl*", f"torchvision =={torchvision} cpu*", f"python {python}.*"]
    conda.install(f"PyTorch {torch}", specs, prefix)
    packages, exposed = prefix / "lib" / f"python{python}" / "site-packages", prefix / "exposed"
    exposed.mkdir(exist_ok=True)
    _link([path for pattern in _PACKAGES for path in packages.glob(pattern)], exposed)
    _trim(prefix, packages)
    # conda's own Python would find these for it.
    _link(prefix.glob("lib/*.so*"), packages / "torch" / "lib")
    # It needs a newer C++ library than many systems have, and whichever is loaded first serves the whole process.
    library = prefix / "lib" / "libstdc++.so.6"
    _PATH_FILE.write_text(f"{exposed}\nimport _ctypes; _ctypes.dlopen({str(library)!a})\n")


def remove() -> None:
    _PATH_FILE.unlink(missing_ok=True)
    shutil.rmtree(_PREFIX, ignore_errors=True)


def _link(paths: Iterable[Path], folder: Path) -> None:
    for path in paths:
        if not (link := folder / path.name).is_symlink():
            link.symlink_to(path)


def _trim(prefix: Path, packages: Path) -> None:
    unused = [path for pattern in _UNUSED for path in prefix.glob(pattern)]
    unused += [path for path in packages.parent.iterdir() if path != packages]
    unused += [path for path in packages.iterdir() if not any(map(path.match, _PACKAGES))]
    for path in set(unused):
        if path.is_dir() and not path.is_symlink():
            shutil.rmtree(path)
        else:
            path.unlink()
