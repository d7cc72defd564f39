"""Jobs that wait under a name that no replica has and no worker serves: they follow an alias, or in time they fail."""

import logging
from datetime import datetime, timedelta
from functools import partial

from stoker_api.keeper.batching import BATCH, in_batches
from stoker_schemas.config import Settings
from stoker_schemas.errors import Code, Failure
from stoker_store.replicas import ModelSummary, Replicas
from stoker_store.store import Store

log = logging.getLogger(__name__)


class UnconfiguredModels:
    def __init__(self, store: Store, settings: Settings, replicas: Replicas) -> None:
        self._store = store
        self._settings = settings
        self._replicas = replicas
        self._logged: set[str] = set()

    async def run(self, queued_models: list[str], cutoff: datetime) -> None:
        # A replica that restarts, or stalls for a moment, has not given up its models.
        configured = await self._replicas.models(alive_since=cutoff - timedelta(seconds=self._settings.lease_seconds))
        served = await self._store.fleet.served_models(since=cutoff)
        aliases = {alias: name for name, model in configured.items() for alias in model.aliases}
        removed = []
        for name in set(queued_models) - configured.keys() - served:
            # What an alias cannot take is still there in the next pass, when nothing moves.
            if not (name in aliases and await self._move(name, aliases[name], configured[aliases[name]])):
                removed.append(name)
        for name, since in (await self._store.fleet.mark_removed(removed)).items():
            await self._fail_overdue(name, since)
        self._logged = set(removed)

    async def _move(self, old: str, new: str, model: ModelSummary) -> int:
        total, moved = 0, BATCH
        while moved == BATCH:
            moved = await self._store.transitions.reassign(
                old, new, kinds=model.kinds, barred_tenants=model.barred_tenants, limit=BATCH
            )
            total += moved
        if total:
            log.info("Model %s is now an alias of %s. Jobs moved there: %d", old, new, total, extra={"model": new})
        return total

    async def _fail_overdue(self, name: str, since: datetime) -> None:
        seconds = self._settings.removed_model_seconds
        if name not in self._logged:
            log.warning(
                "Jobs wait for model %s, which has been removed from the config. Unless it is put back or made an "
                "alias, they fail after %g s (removed_model_seconds).",
                name,
                seconds,
                extra={"model": name},
            )
        before = await self._store.queries.now() - timedelta(seconds=seconds)
        if since > before:
            return
        reason = (
            f"Model {name!r} was removed from the config, and not put back in {seconds:g} s (removed_model_seconds)."
        )
        abandon = partial(self._store.transitions.abandon, name, before, Failure(Code.MODEL_UNAVAILABLE, reason), BATCH)
        if failed := await in_batches(self._store, abandon):
            log.warning("%s Jobs failed: %d", reason, failed, extra={"model": name})
