"""Turns Triton's interpreter on, mends it, and spares it work that changes no result. Import it before Triton."""

import functools
import os

os.environ["TRITON_INTERPRET"] = "1"

import triton.language as tl
from triton.runtime import interpreter


class _KeptPatches:
    def restore(self):
        """Nothing in this process compiles a kernel, so the language can stay in its interpreted form."""


def _patch_the_language_once():
    """The interpreter rewrites all of `triton.language` at each launch, and at each call inside a kernel."""
    # It patches the modules that it finds among a function's globals.
    interpreter._patch_lang(eval("lambda: None", {"language": tl, "core": tl.core}))
    interpreter._patch_lang = lambda _kernel: _KeptPatches()


def _count_loops_in_tensors():
    """As a compiled kernel does. vLLM's top-k and top-p kernel calls a method of its counter."""
    numbers = tl.range
    tl.range = lambda *args, **kwargs: map(interpreter.interpreter_semantic.to_tensor, numbers(*args, **kwargs))


def _skip_unused_checks():
    """Each integer operation is repeated in 64 bits, for an assertion that only a debug build makes."""
    interpreter.interpreter_builder.options = interpreter.InterpreterOptions(sanitize_overflow=False)


def _use_tensors_in_place():
    """Arguments are on the host already."""
    interpreter.GridExecutor._init_args_hst = lambda _self, args, kwargs: (args, kwargs)
    interpreter.GridExecutor._restore_args_dev = lambda *_: None


def _remember_numpy_types():
    """The interpreter builds a table of all types for each look-up."""
    look_up = interpreter._get_np_dtype
    of_scalar = functools.cache(lambda name: look_up(tl.dtype(name)))
    interpreter._get_np_dtype = lambda dtype: of_scalar(dtype.name) if type(dtype) is tl.dtype else look_up(dtype)


def _remember_block_types():
    """Most of an operation's time goes into describing its result, and kernels use few different types."""
    describe_block, describe_tensor = tl.block_type.__init__, tl.tensor.__init__
    blocks, tensors = {}, {}

    def init_block(block, element_ty, shape):
        key = (element_ty.name, *map(int, shape))
        if key not in blocks:
            describe_block(block, element_ty, shape)
            blocks[key] = vars(block).copy()
        vars(block).update(blocks[key])

    def init_tensor(tensor, handle, type):
        if type.name not in tensors:
            describe_tensor(tensor, None, type)
            tensors[type.name] = vars(tensor).copy()
        vars(tensor).update(tensors[type.name], handle=handle)

    tl.block_type.__init__ = init_block
    tl.tensor.__init__ = init_tensor


def install():
    _patch_the_language_once()
    _count_loops_in_tensors()
    _skip_unused_checks()
    _use_tensors_in_place()
    _remember_numpy_types()
    _remember_block_types()
