"""A worker's lifecycle in the test's own process, on real Postgres and Redis."""

import contextlib

import pytest

from stoker_store.runtime.loops import Tasks
from tests.workers.core.support import InProcessWorker


@pytest.fixture
async def start_worker(store, settings):
    async with contextlib.AsyncExitStack() as stack:

        async def start(on=store, **changes):
            tasks = Tasks()
            stack.push_async_callback(tasks.stop)
            worker = InProcessWorker(on, settings.model_copy(update=changes), tasks)
            await worker.runner.load()
            stack.push_async_callback(worker.stop)
            return worker

        yield start
