"""Work that every engine on a CPU would repeat, done once in the warm process as this is imported."""

import warnings

from vllm.platforms import current_platform

# It searches every module that has been imported, and some of what it touches there is deprecated.
with warnings.catch_warnings(action="ignore"):
    current_platform.register_triton_kernel_overrides()
type(current_platform).register_triton_kernel_overrides = staticmethod(lambda: None)
