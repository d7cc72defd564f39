import ctypes
import os
import subprocess
from pathlib import Path

import huggingface_hub.constants
import pynvml
import pytest

from stoker_schemas import hardware
from tests.workers.hosts import shapes


@pytest.fixture(scope="session")
def nvml_library(tmp_path_factory):
    library = tmp_path_factory.mktemp("nvml") / "libnvidia-ml.so.1"
    subprocess.run(["gcc", "-shared", "-fPIC", Path(__file__).with_name("nvml.c"), "-o", library], check=True)
    return library


@pytest.fixture
def machine(nvml_library, monkeypatch, tmp_path):
    """Gives this process and its children cards, of these sizes in GiB. With none, the driver is not loaded."""
    monkeypatch.setattr(pynvml, "nvmlLib", ctypes.CDLL(nvml_library))
    monkeypatch.setattr(pynvml, "_nvmlGetFunctionPointer_cache", {})
    monkeypatch.setattr(hardware, "_PCI_DEVICES", tmp_path / "pci")
    monkeypatch.setenv("LD_LIBRARY_PATH", str(nvml_library.parent), prepend=os.pathsep)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    for name in ("CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER"):
        # Set first, so that what the code under test sets is undone too.
        monkeypatch.setenv(name, "")
        monkeypatch.delenv(name)

    def install(*sizes, used=0.0, capability=89, slices=0, on_bus=False, **variables):
        cards = [f"{int(gib * 1024)},{int((gib - used) * 1024)},{capability},{slices}" for gib in sizes]
        monkeypatch.setenv("FAKE_CARDS", " ".join(cards))
        if not sizes:
            monkeypatch.delenv("FAKE_CARDS")
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        if on_bus:
            (slot := tmp_path / "pci/0000:01:00.0").mkdir(parents=True, exist_ok=True)
            (slot / "vendor").write_text("0x10de\n")
            (slot / "class").write_text("0x030200\n")
        hardware.inventory.cache_clear()

    install()
    yield install
    hardware.inventory.cache_clear()


@pytest.fixture(scope="session")
def shapes_cache(tmp_path_factory):
    return shapes.fill_cache(tmp_path_factory.mktemp("hub"))


@pytest.fixture
def real_shapes(shapes_cache, monkeypatch):
    """The default models are in the hub's cache, with no values in their weights, and the hub is out of reach."""
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(shapes_cache))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setenv("HF_HUB_CACHE", str(shapes_cache))
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
