"""Models, pools and workers, as clients read them."""

from datetime import datetime
from typing import Any

from pydantic import Field

from stoker_schemas.base import Answer
from stoker_schemas.facts import ModelLimits


class Model(Answer):
    id: str
    object: str = "model"
    created: int
    owned_by: str = "stoker"
    task: str
    kinds: list[str]
    source: str
    root: str
    """`source`, under the name that vLLM's clients read."""
    aliases: list[str]
    default: bool
    """Whether jobs of this task that name no model go here."""
    revision: str | None = None
    limits: ModelLimits | None = None
    """Null until a worker has loaded the model once."""
    input_schema: dict[str, Any] | None = None
    """The JSON Schema of a custom model's input, once a worker has loaded it. A file has `"format": "file"`."""
    result_schema: dict[str, Any] | None = None
    """The same for its result."""
    loaded: bool = False
    """Whether a worker has loaded it with its present settings."""
    config: dict[str, Any] | None = None
    """For an admin: its table of settings, without `watermark_key`."""
    changed: list[str] | None = None
    """For an admin: the settings that were changed at run time, and so no longer follow the config file."""


class Folding(Answer):
    rule: str
    """`replace`, `append`, `merge` or `deltas`."""
    into: str
    """The field that the key changes."""
    on_job: bool
    """That field is the job's own, and not its result's."""


class KindInfo(Answer):
    name: str
    task: str
    resumable: bool
    units: list[str]
    """What its usage is counted in, beside tokens."""
    progress: dict[str, Folding]
    """The keys of its progress events."""
    input_schema: dict[str, Any]
    example: dict[str, Any]


class KindList(Answer):
    data: list[KindInfo]


class Pool(Answer):
    model: str
    state: str
    """`ready`, `busy` (no free slot), `loading`, `failing`, `stopped` (no workers), `paused`,
    `waiting_for_memory` or `removed` (it has jobs, but is in no replica's config)."""
    detail: str | None = None
    """What memory it waits for. Only an admin is told how much, and which models hold it."""
    error: str | None = None
    """Why the model last failed to load, or when the jobs of a removed one will fail. Only an admin is told the
    cause of a failure, and others only while the state is `failing`."""
    failing_since: datetime | None = None
    """While the state is `failing`: its first failure since a worker last served."""
    queued: int
    running: int
    workers: int
    desired_workers: int
    """Enough for the running jobs and those that could start, within `min_workers` and `max_workers`."""


class HeldMemory(Answer):
    device: str
    """Such as `GPU 0`, or `RAM`."""
    gib: float
    """What was set aside for the worker, or else what it is estimated to need."""
    device_gib: float


class Worker(Answer):
    id: str
    model: str
    model_revision: str | None = None
    host: str
    pid: int
    state: str
    """`loading`, `ready`, `busy`, `draining` or `sleeping` (its engine waits in RAM for its next turn)."""
    detail: str | None = None
    """What a loading worker is doing."""
    slots: int
    running: int
    parked: bool = False
    """It was drained through the API, and takes no more jobs until it is resumed."""
    engine: dict[str, float] = Field(default_factory=dict)
    """The engine's own gauges, such as `batch`, `peak_batch` and `kv_usage`."""
    memory: list[HeldMemory] = Field(default_factory=list)
    """Empty while it sleeps or is parked, and if its need is not known."""
    started_at: datetime


class ModelList(Answer):
    object: str = "list"
    data: list[Model]


class PoolList(Answer):
    data: list[Pool]


class WorkerList(Answer):
    data: list[Worker]


class RemovedModel(Answer):
    id: str
    object: str = "model"
    deleted: bool = True


class Health(Answer):
    status: str
    """`ok`, or `degraded` when jobs are taken but something needs attention."""
    problems: list[str] = Field(default_factory=list, exclude_if=lambda problems: not problems)
    """What that is. Absent while the status is `ok`."""
