"""A workflow's steps: redrawn in place on a terminal, and elsewhere a line for each change of status."""

from rich.live import Live
from rich.table import Table

from stoker import Workflow
from stoker_cli.terminal import STATUS_COLOURS, notes, out, plain, table
from stoker_cli.views.totals import usage_in_words, warnings_in_words
from stoker_schemas.jobs import ENDED
from stoker_schemas.workflows import StepState


class WorkflowView:
    def __init__(self) -> None:
        self._live = Live(console=notes, transient=True, redirect_stdout=False)
        self._statuses: dict[str, str] = {}

    def update(self, workflow: Workflow) -> None:
        if notes.is_terminal:
            self._live.update(_table(workflow))
            self._live.start()
            return
        for name, step in workflow.steps.items():
            if self._statuses.get(name, "queued") != step.status:
                self._statuses[name] = step.status
                notes.print(f"{name}: {step.status}")

    def finish(self, workflow: Workflow) -> None:
        out.print(_table(workflow))
        for name, step in workflow.steps.items():
            if step.error:
                notes.print(f"{name}: {plain(step.error.message)}", style="red")
        for warning in warnings_in_words(workflow.warnings):
            notes.print(warning, style="yellow")
        notes.print(f"Workflow {workflow.id} {workflow.status}. {usage_in_words([workflow.usage])}")

    def close(self) -> None:
        self._live.stop()


def _table(workflow: Workflow) -> Table:
    listing = table("STEP", "STATUS", "ENDED", "JOB")
    for name, step in workflow.steps.items():
        jobs = " ".join(step.jobs[:1]) + (f" and {len(step.jobs) - 1:,} more" if len(step.jobs) > 1 else "")
        listing.add_row(name, step.status, _ended(step), jobs, style=STATUS_COLOURS.get(step.status))
    return listing


def _ended(step: StepState) -> str:
    if step.total is None:
        return ""
    ended, failed = sum(step.counts.get(status, 0) for status in ENDED), step.counts.get("failed")
    return f"{ended:,} of {step.total:,}" + (f", {failed:,} failed" if failed else "")
