"""The parts of a replica that waiting jobs and workflows are advanced with."""

from dataclasses import dataclass

from stoker_api.http.memory import MemoryBudget
from stoker_api.jobs.service import JobService
from stoker_api.jobs.submit import Submitter
from stoker_api.workflows.other_replicas import OtherReplicas
from stoker_schemas.config import Settings
from stoker_store.store import Store


@dataclass(frozen=True)
class Services:
    store: Store
    jobs: JobService
    submitter: Submitter
    memory: MemoryBudget
    other_replicas: OtherReplicas
    settings: Settings
