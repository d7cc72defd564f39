"""Named steps, each of which is a job or a job for each item of a list."""

import graphlib
from datetime import datetime
from typing import Annotated, Any

from pydantic import Field

from stoker_schemas.base import Answer, Request, quoted, suggestion
from stoker_schemas.codec import Json
from stoker_schemas.errors import Error, refused
from stoker_schemas.events import TERMINAL_EVENTS
from stoker_schemas.jobs import ENDED, Delivery, Status, Totals
from stoker_schemas.references import FROM, Source, check_has_no_item, form_of, sources_in
from stoker_schemas.requests import JobOptions, Metadata, Retention, StartAt, Webhook
from stoker_schemas.unions import any_form

MAX_UNFINISHED = 10_000
MAX_STEPS = 100
MAX_FAN_OUT = 10_000
MAX_JOBS = 50_000

StepName = Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9_-]{0,63}$")]


class Step(JobOptions):
    kind: str
    input: dict[str, Any]
    """As for a job. A reference may name a step or a job."""
    for_each: Annotated[list[Any] | dict[str, Any] | None, any_form] = None
    """A list, or a reference to one. The step is then a job for each item, which `$item` refers to."""

    def job_body(self, job_input: Json) -> Json:
        """For `POST /v1/jobs`, once its parents have ended."""
        return self.model_dump(exclude_unset=True, exclude={"input", "for_each", "after"}) | {"input": job_input}

    def sources(self) -> dict[Source, str]:
        """The parts of results that it reads, each with its place in the step."""
        return sources_in(self.input, "input") | sources_in(self.for_each, "for_each")

    def parents(self) -> dict[str, str]:
        """Steps and jobs, each with a place that names it."""
        named = {name: f"after.{index}" for index, name in enumerate(self.after)}
        return {source.parent: place for source, place in self.sources().items()} | named

    def check_items(self) -> None:
        if isinstance(self.for_each, dict) and form_of(self.for_each) != FROM:
            raise refused("for_each", f"Must be a list, or a reference with {FROM}.")
        if isinstance(self.for_each, list):
            check_fan_out(len(self.for_each))
        check_has_no_item(self.for_each, "for_each")
        if self.for_each is None:
            check_has_no_item(self.input, "input")


def check_fan_out(items: int) -> None:
    if items > MAX_FAN_OUT:
        raise refused("for_each", f"May have {MAX_FAN_OUT:,} items at most (got {items:,}).")


def is_job(parent: str) -> bool:
    return parent.startswith("job_")


class WorkflowRequest(Request):
    steps: dict[StepName, Step] = Field(min_length=1, max_length=MAX_STEPS)
    """By name. Each starts once the steps that it refers to, and those in its `after`, have succeeded."""
    start_at: StartAt | None = None
    """No step starts before this time."""
    retention_seconds: Retention | None = None
    """Keep the workflow and its jobs for only this long after its end."""
    webhook: Webhook | None = None
    """`{"url": ...}`, which is sent the workflow's terminal event."""
    metadata: Metadata = Field(default_factory=dict)
    """Anything of yours, up to 16 KB. It comes back with the workflow."""


def check_order(parents: dict[str, dict[str, str]]) -> None:
    """Raises `Failure` for an unknown step or a cycle. `parents` has each step's `Step.parents`."""
    for name, named in parents.items():
        if is_job(name):
            raise refused(f"steps.{name}", "A step's name cannot start with job_.")
        for parent, place in named.items():
            if parent not in parents and not is_job(parent):
                known = f"The steps are {', '.join(parents)}.{suggestion(parent, parents)}"
                raise refused(f"steps.{name}.{place}", f"There is no step {quoted(parent)}. {known}")
    try:
        graphlib.TopologicalSorter(parents).prepare()
    except graphlib.CycleError as error:
        cycle = error.args[1][::-1]
        place = f"steps.{cycle[0]}.{parents[cycle[0]][cycle[1]]}"
        raise refused(place, f"These steps wait for each other: {' needs '.join(cycle)}.") from None


class StepState(Answer):
    status: Status
    """`queued` until one of its jobs starts. It has succeeded once all of them have."""
    after: list[str] = []
    """The steps that it waits for, whether it names them in its `after` or in a reference."""
    jobs: list[str] = []
    """Their ids, in order. A step gets its jobs when its parents have ended. A `progress` event leaves them out."""
    total: int | None = None
    """How many jobs it has in all, once that is known."""
    counts: dict[str, int] = {}
    """Its jobs by status."""
    error: Error | None = None
    """That of its first job that failed."""


class Workflow(Totals):
    id: str
    """Also the `group` of its jobs, unless a step names another."""
    status: Status
    steps: dict[str, StepState]
    cancel_requested: bool = False
    metadata: dict[str, Any] = {}
    retry_of: str | None = None
    webhook: Delivery | None = None
    created_at: datetime
    start_at: datetime | None = None
    finished_at: datetime | None = None
    retained_until: datetime | None = None

    @property
    def ended(self) -> bool:
        return self.status in ENDED


class WorkflowPage(Answer):
    data: list[Workflow]
    has_more: bool


class WorkflowEvent(Answer):
    workflow_id: str
    type: str
    """`progress`, and then one of `done`, `cancel` and `failed`."""
    data: Workflow
    """The whole workflow as it is now, so no event is needed to read another."""

    @property
    def terminal(self) -> bool:
        return self.data.ended


def event_of(workflow: Json) -> Json:
    return {
        "workflow_id": workflow["id"],
        "type": TERMINAL_EVENTS.get(workflow["status"], "progress"),
        "data": workflow,
    }
