"""Your own model: a class with a typed input and output, served as jobs."""

from stoker_workers.custom.context import Cancelled, Context
from stoker_workers.custom.model import CustomModel

__all__ = ["Cancelled", "Context", "CustomModel"]
