"""Lists NVIDIA cards and MIG slices through NVML, the driver's own library."""

import contextlib
from collections.abc import Iterator
from typing import Any, NamedTuple


class Gpu(NamedTuple):
    """A card, or a MIG slice of one."""

    name: str
    """As CUDA_VISIBLE_DEVICES takes it."""
    uuid: str
    gib: float
    """What CUDA can use, which is a little less than the card has."""
    free_gib: float
    product: str
    capability: tuple[int, int]
    card_index: int
    slice_index: int | None = None
    """Its place on its card, if it is a slice."""

    @property
    def is_slice(self) -> bool:
        return self.slice_index is not None


class Driver(NamedTuple):
    version: str
    cuda_major: int
    """The newest CUDA that it runs."""
    gpus: list[Gpu]
    card_uuids: list[str]
    """By index. A card that is split into slices is here, and not in `gpus`."""


class NvmlError(Exception):
    """The driver is missing or does not answer."""


def read_driver() -> Driver:
    try:
        import pynvml
    except ImportError:
        raise NvmlError("The nvidia-ml-py package is not installed") from None
    try:
        pynvml.nvmlInit()
        try:
            cards = [pynvml.nvmlDeviceGetHandleByIndex(index) for index in range(pynvml.nvmlDeviceGetCount())]
            return Driver(
                version=pynvml.nvmlSystemGetDriverVersion(),
                cuda_major=pynvml.nvmlSystemGetCudaDriverVersion_v2() // 1000,
                gpus=[gpu for index, card in enumerate(cards) for gpu in _gpus_of(index, card)],
                card_uuids=[pynvml.nvmlDeviceGetUUID(card) for card in cards],
            )
        finally:
            pynvml.nvmlShutdown()
    except pynvml.NVMLError as error:
        raise NvmlError(str(error)) from None


def _gpus_of(index: int, card: Any) -> Iterator[Gpu]:
    import pynvml

    slices = _slices_of(card)
    for slice_index, device in [(None, card)] if slices is None else slices.items():
        uuid = pynvml.nvmlDeviceGetUUID(device)
        memory = pynvml.nvmlDeviceGetMemoryInfo(device, pynvml.nvmlMemory_v2)
        yield Gpu(
            name=str(index) if slices is None else uuid,
            uuid=uuid,
            gib=(memory.total - memory.reserved) / 2**30,
            free_gib=memory.free / 2**30,
            product=pynvml.nvmlDeviceGetName(device),
            capability=pynvml.nvmlDeviceGetCudaComputeCapability(card),
            card_index=index,
            slice_index=slice_index,
        )


def _slices_of(card: Any) -> dict[int, Any] | None:
    """None unless the card is in MIG mode."""
    import pynvml

    try:
        if pynvml.nvmlDeviceGetMigMode(card)[0] != pynvml.NVML_DEVICE_MIG_ENABLE:
            return None
    except pynvml.NVMLError_NotSupported:
        return None
    slices = {}
    for index in range(pynvml.nvmlDeviceGetMaxMigDeviceCount(card)):
        # The place is empty, or its slice belongs to another container.
        with contextlib.suppress(pynvml.NVMLError_NotFound, pynvml.NVMLError_NoPermission):
            slices[index] = pynvml.nvmlDeviceGetMigDeviceHandleByIndex(card, index)
    return slices
