"""Keepers and API replicas that run in the test's own process."""

import asyncio
import contextlib
import time

import httpx
import psycopg

from stoker_api.app import create_app
from stoker_api.keeper.keeper import Keeper
from stoker_api.models.health import KeeperStatus
from stoker_schemas.config import Settings
from stoker_store.jobs.rows import new_id
from stoker_store.jobs.transitions import NewJob


def changed(settings, **changes):
    """With the shortest lease, so that a tick is a sixth of a second."""
    return Settings(**settings.model_dump(exclude_unset=True) | {"lease_seconds": 1} | changes)


@contextlib.asynccontextmanager
async def keeper(settings, **changes):
    status = KeeperStatus()
    async with Keeper(changed(settings, **changes), status, on_due=lambda _: None).running():
        yield status


@contextlib.asynccontextmanager
async def replica(settings, **changes):
    """Gives an HTTP client for it, which has the replica's parts as `state`."""
    app = create_app(changed(settings, **changes))
    http = httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://127.0.0.1")
    async with app.router.lifespan_context(app), http:
        http.state = app.state.stoker
        yield http


async def eventually(condition, seconds=30):
    """`until`, for a test that must leave its event loop running. The condition may be async."""
    deadline = time.monotonic() + seconds
    while True:
        value = condition()
        if value := await value if asyncio.iscoroutine(value) else value:
            return value
        assert time.monotonic() < deadline, f"still false after {seconds} s"
        await asyncio.sleep(0.05)


def sql(settings, statement, *parameters):
    with psycopg.connect(settings.database_url, autocommit=True) as connection:
        cursor = connection.execute(statement, parameters or None)
        return cursor.fetchall() if cursor.description is not None else None


async def submit(store, model="scripted", tenant="default", kind="generation", **more):
    job = NewJob(id=new_id("job"), tenant=tenant, kind=kind, model=model, needs=[kind], **more)
    await store.transitions.submit([job])
    return job.id


async def stored(store, job_id):
    return (await store.queries.get([job_id]))[0]


async def reaches(store, job_id, **fields):
    """The job's row, once it has these values."""

    async def matching():
        row = await stored(store, job_id)
        return all(getattr(row, name) == value for name, value in fields.items()) and row

    return await eventually(matching)
