"""Fails jobs that have waited `load_failure_seconds` for a model that has failed to load for as long."""

from datetime import timedelta
from functools import partial

from stoker_api.keeper.batching import BATCH, in_batches
from stoker_schemas.config import Settings
from stoker_schemas.errors import Code, Failure
from stoker_store.store import Store


class UnservableJobs:
    def __init__(self, store: Store, settings: Settings) -> None:
        self._store = store
        self._settings = settings

    async def run(self) -> int:
        failed = 0
        overview = await self._store.fleet.overview()
        for model in overview.models:
            if not (model.failing_since and model.failed_at):
                continue
            states = {worker.state for worker in overview.workers if worker.model == model.name}
            if states & {"ready", "busy"}:
                await self._store.fleet.model_serves(model.name)
                continue
            before = await self._store.queries.now() - timedelta(seconds=self._settings.load_failure_seconds)
            if model.failing_since > before:
                continue
            if states:
                # A job that came after the last failure gets to see how this load turns out.
                before = min(before, model.failed_at)
            error = Failure(Code.MODEL_UNAVAILABLE, f"Model {model.name!r} cannot be loaded: {model.error}")
            abandon = partial(self._store.transitions.abandon, model.name, before, error, BATCH)
            failed += await in_batches(self._store, abandon)
        return failed
