"""Runs code on tensors that have shapes but no data, and tells what it would cost on a CUDA device.

Reading a value from such a tensor raises, so the watch only has to look for the waits that are less plain.
"""

import weakref
from unittest import mock

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

DEVICE = torch.device("meta")
MIB = 2**20
# For each element, CUDA's sort of long rows takes two buffers of (row, index) pairs, one of keys, and cub's spare of
# each kind: 32 bytes. The other 4 are for an input that it has to make contiguous.
SORT_SCRATCH = 36

aten = torch.ops.aten
_INDEXING = {aten.index, aten.index_put, aten.index_put_}
_SIZED_BY_VALUES = {aten.nonzero, aten.masked_select, aten._unique2, aten.bincount}


class Wait(AssertionError):
    """The host would have waited for the device."""


class DeviceWatch(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.peak = self.live = self.operations = 0
        self._storages = set()
        self._patches = [
            mock.patch.object(torch.Tensor, "pin_memory", _pin),
            mock.patch.object(torch, "tensor", _on_the_host(torch.tensor)),
            mock.patch.object(torch, "as_tensor", _on_the_host(torch.as_tensor)),
        ]

    def __enter__(self):
        for patch in self._patches:
            patch.start()
        return super().__enter__()

    def __exit__(self, *details):
        for patch in self._patches:
            patch.stop()
        return super().__exit__(*details)

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        inputs = _tensors((args, kwargs))
        if kwargs.get("device") != DEVICE and not any(tensor.is_meta for tensor in inputs):
            return operation(*args, **kwargs)
        _refuse_waits(operation, args, kwargs, inputs)
        result = operation(*args, **kwargs)
        existing = {id(tensor.untyped_storage()) for tensor in inputs}
        for storage in (tensor.untyped_storage() for tensor in _tensors(result)):
            if id(storage) not in existing | self._storages:
                self._allocate(storage)
        self.operations += not operation.is_view
        self.peak = max(self.peak, self.live + _scratch(operation, args, kwargs, result))
        return result

    def _allocate(self, storage):
        self._storages.add(id(storage))
        self.live += storage.nbytes()
        weakref.finalize(storage, self._free, id(storage), storage.nbytes())

    def _free(self, key, size):
        self._storages.remove(key)
        self.live -= size


def _tensors(tree):
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, torch.Tensor)]


def _pin(tensor):
    pinned = tensor.clone()
    pinned.pinned = True
    return pinned


def _on_the_host(make):
    def checked(*args, **kwargs):
        if torch.device(kwargs.get("device") or "cpu") == DEVICE:
            raise Wait("a tensor made on the device from Python values is a blocking copy")
        return make(*args, **kwargs)

    return checked


def _refuse_waits(operation, args, kwargs, inputs):
    kind, on_host = operation.overloadpacket, [tensor for tensor in inputs if not tensor.is_meta]
    if kind is aten._to_copy and on_host:
        if not (kwargs.get("non_blocking") and getattr(args[0], "pinned", False)):
            raise Wait("a copy to the device must be non-blocking, and from pinned memory")
    elif any(tensor.ndim or kind in _INDEXING for tensor in on_host):
        raise Wait(f"{operation} copies an argument from the host")
    if kind in _INDEXING and any(index.dtype == torch.bool for index in _tensors(args[1])):
        raise Wait("indexing by a mask counts its entries")
    if kind in _INDEXING and len(args) > 2 and (args[2].ndim == 0 or args[3:] == (True,)):
        raise Wait("index_put copies a Python number from the host, and checks the bounds of what it accumulates")
    if kind in _SIZED_BY_VALUES or (kind is aten.repeat_interleave and kwargs.get("output_size") is None):
        raise Wait(f"the size of the result of {operation} depends on values")


def _scratch(operation, args, kwargs, result):
    """What CUDA's kernels allocate and free again."""
    kind = operation.overloadpacket
    if kind is aten.sort:
        return SORT_SCRATCH * args[0].numel()
    if kind is aten.topk:
        return (12 + SORT_SCRATCH) * result[0].numel()
    if kind is aten.logsumexp:
        return args[0].nbytes
    if kind in (aten.sum, aten.cumsum) and args[0].dtype != result.dtype:
        return args[0].numel() * result.element_size()
    if kind is aten.index and len(indexes := _tensors(args[1])) > 1:
        return len(indexes) * 8 * result.numel()
    return 0
