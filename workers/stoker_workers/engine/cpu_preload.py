"""Work that every engine on a CPU would repeat, done once in the warm process as this is imported."""

from vllm.platforms import current_platform

# It searches every module that has been imported.
current_platform.register_triton_kernel_overrides()
type(current_platform).register_triton_kernel_overrides = staticmethod(lambda: None)
