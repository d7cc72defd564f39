"""The Python SDK for Stoker."""

import typing

from stoker.errors import ApiError, StokerError, Unreachable, WaitTimeout
from stoker.steps import Steps, item, join, result_of
from stoker_schemas import __version__
from stoker_schemas.access import Tenant
from stoker_schemas.batches import Batch
from stoker_schemas.events import Event
from stoker_schemas.files import File
from stoker_schemas.fleet import Model, Pool, Worker
from stoker_schemas.history import History, WorkerEvent
from stoker_schemas.jobs import Group, Job, Status
from stoker_schemas.workflows import Workflow

if typing.TYPE_CHECKING:
    # The same classes, with a signature of `submit` and `run` for each kind.
    from stoker.typed import AsyncStoker, Stoker
else:
    from stoker.async_client import AsyncStoker
    from stoker.client import Stoker

__all__ = [
    "ApiError",
    "AsyncStoker",
    "Batch",
    "Event",
    "File",
    "Group",
    "History",
    "Job",
    "Model",
    "Pool",
    "Status",
    "Steps",
    "Stoker",
    "StokerError",
    "Tenant",
    "Unreachable",
    "WaitTimeout",
    "Worker",
    "WorkerEvent",
    "Workflow",
    "__version__",
    "item",
    "join",
    "result_of",
]
