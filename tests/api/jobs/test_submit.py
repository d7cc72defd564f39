"""A value that may be a file's id is passed over only when there is no such file."""

import pytest

from stoker_api.jobs.admission import Admission
from stoker_api.jobs.submit import Sender, Submitter
from stoker_api.models.fleet_view import FleetView
from stoker_api.models.tenant_catalogs import TenantCatalogs
from stoker_schemas.requests import job_request
from stoker_store.jobs.rows import new_id
from stoker_store.postgres.database import DatabaseUnavailable
from stoker_store.runtime.loops import Tasks


@pytest.fixture
async def submit(store, settings, monkeypatch):
    fleet_view, tasks = FleetView(store, settings), Tasks()
    submitter = Submitter(
        store=store,
        settings=settings,
        catalogs=TenantCatalogs(settings, fleet_view, store.fleet),
        admission=Admission(fleet_view, settings),
        tasks=tasks,
    )
    request = job_request({"kind": "generation", "input": {"prompt": "Hello"}})
    monkeypatch.setattr(type(request.input), "possible_files", lambda _: [new_id("file")])
    yield lambda: submitter.submit(Sender("default"), request)
    await tasks.stop()


async def test_a_value_that_only_looks_like_a_files_id_is_passed_over(submit):
    assert (await submit()).status == "queued"


async def test_an_outage_while_looking_for_the_file_stores_no_job(submit, store, monkeypatch):
    async def unavailable(*_):
        raise DatabaseUnavailable("Postgres is unavailable.")

    monkeypatch.setattr(store.files, "owned", unavailable)
    with pytest.raises(DatabaseUnavailable):
        await submit()
    assert await store.queries.backlog() == []
