"""What `stoker up` knows of one model: what it needs, what it is asked for, and whether it may start now."""

import logging
import time
from concurrent.futures import Future, ThreadPoolExecutor

from stoker_api.models.fleet_view import FleetView
from stoker_cli.stack.part import pause_after
from stoker_cli.stack.placement import Candidate, Machine
from stoker_schemas.changes import needs_restart
from stoker_schemas.config_loader import ConfigError
from stoker_schemas.model_config import ModelConfig
from stoker_workers.memory.need import Need
from stoker_workers.memory.survey import Survey, survey

log = logging.getLogger(__name__)

_surveys = ThreadPoolExecutor(4, "survey")
# So that a job which a replica took just before it heard of the removal still finds a worker.
_REMOVED_IDLE_SECONDS = 3


class LocalPool:
    def __init__(
        self, name: str, config: ModelConfig, machine: Machine, most_gib: float | None, found: Survey | None = None
    ) -> None:
        self.name, self.config, self._machine, self._most_gib = name, config, machine, most_gib
        self.is_removed = False
        self.need: Need | None = None
        """None until its survey is done, and if it can never fit."""
        self.refusal: str | None = None
        """Why it can never fit, until that has been reported."""
        self.may_sleep = True
        self.resumed_id: str | None = None
        """The id for its next worker."""
        self.desired = 0
        self.has_queue = False
        """It has jobs that could start, or new settings to try."""
        self.priority: int | None = None
        """The highest of the jobs that run or could start. None if there are none."""
        self.waiting_since: float | None = None
        """Since when it has had a queue and no worker."""
        self.needed_at = self.used_at = float("-inf")
        self.not_before = 0.0
        self._failures = 0
        self._survey: Survey | None = None
        self._surveying: Future[Survey] | None = None
        self._downloaded = False
        self._survey_again(found)

    @property
    def candidate(self) -> Candidate:
        assert self.need
        return Candidate(self.config, self.need)

    @property
    def idle_seconds(self) -> float:
        return min(self.config.idle_seconds, _REMOVED_IDLE_SECONDS) if self.is_removed else self.config.idle_seconds

    @property
    def must_download(self) -> bool:
        """That is done first, by a process that holds no card. It also reports a source that cannot be read."""
        return bool(self._survey and (self._survey.download_bytes or self._survey.error) and not self._downloaded)

    def change(self, config: ModelConfig, is_removed: bool) -> None:
        """After any change of the config, which is also the moment to try a failing model again."""
        old, self.config, self.is_removed = self.config, config, is_removed
        if needs_restart(old, config) or old.adapters != config.adapters or self._failures or not self.need:
            self._failures, self.not_before = 0, 0
            self._survey_again()

    def observe(self, view: FleetView, priority: int | None, has_worker: bool) -> None:
        now, pool = time.monotonic(), view.pool(self.name)
        self.desired = pool.desired_workers
        self.has_queue = view.startable(self.name) > 0 or view.is_untried(self.name)
        self.priority = (priority or 0) if self.has_queue or pool.running else None
        if self.priority is not None:
            self.used_at = now
        self.waiting_since = (self.waiting_since or now) if self.has_queue and not has_worker else None
        if self._surveying is None and self._survey is None and now >= self.not_before:
            self._survey_again(downloaded=self._downloaded)
        if self._surveying and self._surveying.done():
            self._survey, self._surveying = self._surveying.result(), None
            self.estimate()

    def estimate(self) -> None:
        """Again after each load, which may have measured something."""
        self.refusal = None
        try:
            self.need = self._survey and self._machine.need_of(self.name, self._survey)
        except ConfigError as error:
            self.need, self.refusal = None, str(error)

    def note_downloaded(self) -> None:
        # The files may say more than the hub did.
        self._survey_again(downloaded=True)

    def note_exit(self, status: int, could_not_load: bool, was_healthy: bool) -> None:
        self._failures = 0 if was_healthy else self._failures + 1
        pause = pause_after(self._failures)
        if could_not_load:
            # What keeps a model from loading rarely passes in seconds.
            pause = min(300, 30 * max(1, self._failures))
            self._survey, self.need = None, None
        self.not_before = time.monotonic() + pause
        log.warning("A worker for %s exited with status %d. Starting it again in %g s.", self.name, status, pause)

    def _survey_again(self, found: Survey | None = None, downloaded: bool = False) -> None:
        self._survey, self._surveying = found, None
        self._downloaded, self.need = downloaded, None
        if found:
            self.estimate()
        else:
            self._surveying = _surveys.submit(_survey_or_unknown, self.config, self._machine, self._most_gib)


def _survey_or_unknown(config: ModelConfig, machine: Machine, most_gib: float | None) -> Survey:
    try:
        return survey(config, machine.devices, most_gib)
    except Exception as error:
        # Settings that were given at run time must not stop the stack. The worker meets the error, and reports it.
        return Survey(config, Need(known=False), error=str(error))
