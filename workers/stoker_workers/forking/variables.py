"""Sets variables in a process that has already read some of them."""

import ctypes
import os
import sys
from collections.abc import Mapping

# glibc reads these as a program starts. The numbers are their names for `mallopt`.
_MALLOC_OPTIONS = {"MALLOC_TRIM_THRESHOLD_": -1, "MALLOC_MMAP_THRESHOLD_": -3}


def set_late(variables: Mapping[str, str]) -> None:
    os.environ.update(variables)
    for name, value in variables.items():
        if name in _MALLOC_OPTIONS and value.isdigit() and hasattr(libc := ctypes.CDLL(None), "mallopt"):
            libc.mallopt(_MALLOC_OPTIONS[name], int(value))
        if name == "OMP_NUM_THREADS" and value.isdigit() and (torch := sys.modules.get("torch")):
            torch.set_num_threads(int(value))


def set_defaults_late(variables: Mapping[str, str]) -> None:
    """A variable that is already set wins."""
    set_late({name: value for name, value in variables.items() if name not in os.environ})
