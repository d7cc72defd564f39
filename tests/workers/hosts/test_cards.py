"""Cards are found through NVML, and one that cannot be used is an error."""

import pytest

from stoker_schemas.config_loader import ConfigError
from stoker_schemas.hardware import gpus, inventory, use_only
from stoker_schemas.model_config import ModelConfig
from stoker_workers.checks import host
from stoker_workers.checks.check import require

TEXT = ModelConfig(source="any")


def failures(*models):
    return {check.name: f"{check.detail} {check.fix}" for check in host.check_host(models or [TEXT]) if not check.ok}


@pytest.fixture
def gpu_build(monkeypatch):
    monkeypatch.setattr(host, "engine_build", lambda: "GPU")


def test_cards_have_their_size_as_cuda_sees_it(machine):
    machine(24, 80, used=2)
    assert [(gpu.name, gpu.gib, gpu.free_gib, gpu.capability) for gpu in gpus()] == [
        ("0", 24, 22, (8, 9)),
        ("1", 80, 78, (8, 9)),
    ]


def test_mig_slices_have_their_own_size_though_their_card_tells_none(machine):
    machine(80, slices=2)
    assert [(gpu.name, gpu.gib, gpu.is_slice) for gpu in gpus()] == [
        ("MIG-101-abcdef", 10, True),
        ("MIG-102-abcdef", 10, True),
    ]


@pytest.mark.parametrize(
    ("visible", "slices", "sizes"),
    [("1", 0, [80]), ("1, 0", 0, [80, 24]), ("GPU-200", 0, [80]), ("MIG-202-abcdef", 2, [10]), ("0", 2, [3])],
)
def test_cuda_visible_devices_narrows_them(machine, visible, slices, sizes):
    machine(24, 80, slices=slices, CUDA_VISIBLE_DEVICES=visible)
    assert [gpu.gib for gpu in gpus()] == sizes


def test_a_worker_is_confined_only_where_that_narrows_something(machine):
    machine(80, slices=1)
    assert "CUDA_VISIBLE_DEVICES" not in use_only(("MIG-101-abcdef",))
    machine(24, 24)
    assert use_only(("1",)) == {"CUDA_DEVICE_ORDER": "PCI_BUS_ID", "CUDA_VISIBLE_DEVICES": "1"}


def test_a_machine_with_no_card_uses_its_cpu(machine):
    assert (inventory().gpus, inventory().problem, failures()) == ([], None, {})


@pytest.mark.usefixtures("gpu_build")
@pytest.mark.parametrize(
    ("sizes", "options", "check", "words"),
    [
        ([], {"on_bus": True}, "driver", "Driver Not Loaded.* driver 580 or later.*--gpus all"),
        ([24], {"FAKE_DRIVER": "550.54,12040"}, "driver", "550.54 runs CUDA 12.* needs CUDA 13.* driver 580"),
        ([16], {"capability": 70}, "card", "capability 7.0.* Turing"),
        ([80], {"slices": -1}, "card", "MIG mode and has no slice"),
        ([24], {"CUDA_VISIBLE_DEVICES": "3"}, "card", "names '3'.* are: 0"),
    ],
)
def test_a_card_that_cannot_be_used_is_an_error_with_its_fix(machine, sizes, options, check, words):
    machine(*sizes, **options)
    assert list(failures()) == [check]
    with pytest.raises(ConfigError, match=f"{words}.*set CUDA_VISIBLE_DEVICES to an empty value"):
        require(host.check_host([TEXT]))


def test_the_cpu_can_be_chosen_over_a_broken_card(machine):
    machine(on_bus=True)
    assert not failures(ModelConfig(source="any", runner="own:Runner"))
    assert not failures(ModelConfig(source="any", task="image", engine={"device": "cpu"}))
    machine(on_bus=True, CUDA_VISIBLE_DEVICES="")
    assert not failures()


@pytest.mark.parametrize(("sizes", "build"), [([24], "CPU"), ([], "GPU")])
def test_an_engine_for_the_other_hardware_is_refused(machine, monkeypatch, sizes, build):
    machine(*sizes)
    monkeypatch.setattr(host, "engine_build", lambda: build)
    monkeypatch.setattr(host, "_torch_cuda_major", lambda: 13)
    assert f"vLLM's {build} build" in failures()["engine"]


@pytest.mark.usefixtures("gpu_build")
def test_a_gpu_needs_a_compiler_and_pythons_headers(machine, monkeypatch, tmp_path):
    machine(24)
    assert not failures()
    with monkeypatch.context() as patch:
        patch.setattr(host.sysconfig, "get_path", lambda *_: str(tmp_path))
        assert "Python.h" in failures()["compiler"]
    monkeypatch.delenv("CC", raising=False)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert "apt install g++ python3-dev" in failures()["compiler"]
    assert not failures(ModelConfig(source="any", task="image"))


@pytest.mark.usefixtures("gpu_build")
def test_an_engine_of_several_processes_needs_more_shared_memory_than_docker_gives(machine, monkeypatch):
    usage = host.shutil.disk_usage("/")._replace(free=64 * 2**20)
    monkeypatch.setattr(host.shutil, "disk_usage", lambda _: usage)
    machine(24, 24)
    assert not failures()
    assert "--shm-size" in failures(ModelConfig(source="any", engine={"tensor_parallel_size": 2}))["shared memory"]
