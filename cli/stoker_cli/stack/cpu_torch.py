"""PyTorch for a CPU, from conda-forge. PyPI's build for Linux brings 4 GB of CUDA libraries.

It gets a folder inside the environment, and a `.pth` file puts just its own packages on Python's path.
"""

import shutil
import sys
import sysconfig
from pathlib import Path

from stoker_workers import conda

_PREFIX = Path(sys.prefix, "share", "stoker", "torch")
_PATH_FILE = Path(sysconfig.get_path("purelib"), "stoker_cpu_torch.pth")
_PACKAGES = ("torch", "torchgen", "functorch", "torchvision", "torch-*.dist-info", "torchvision-*.dist-info")


def install(torch: str, torchvision: str) -> None:
    """Takes their versions. Raises `ConfigError`."""
    python = sysconfig.get_python_version()
    if (prefix := _PREFIX / f"{torch}-{torchvision}").parent.exists() and not prefix.exists():
        remove()
    specs = [f"pytorch =={torch} cpu_mkl*", f"torchvision =={torchvision} cpu*", f"python {python}.*"]
    conda.install(f"PyTorch {torch}", specs, prefix)
    packages, exposed = prefix / "lib" / f"python{python}" / "site-packages", prefix / "exposed"
    exposed.mkdir(exist_ok=True)
    for found in (path for pattern in _PACKAGES for path in packages.glob(pattern)):
        if not (link := exposed / found.name).exists():
            link.symlink_to(found)
    # It needs a newer C++ library than many systems have, and whichever is loaded first serves the whole process.
    library = prefix / "lib" / "libstdc++.so.6"
    _PATH_FILE.write_text(f"{exposed}\nimport _ctypes; _ctypes.dlopen({str(library)!a})\n")


def remove() -> None:
    _PATH_FILE.unlink(missing_ok=True)
    shutil.rmtree(_PREFIX, ignore_errors=True)
