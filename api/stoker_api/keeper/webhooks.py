"""Delivers the terminal event of each job, batch or workflow to its webhook.

Tenants share no limit on deliveries under way, so receivers that hang delay only their own tenant's.
"""

import asyncio
import contextlib
import logging
import random
from collections import defaultdict
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from functools import partial

import httpx

from stoker_api.auth.signed_urls import UrlSigner
from stoker_api.http.outbound import GuardedClient, PrivateAddress, Resolver, system_resolver
from stoker_api.keeper.webhook_request import SignedBody, Undeliverable
from stoker_schemas.codec import Json, dumps
from stoker_schemas.config import Settings
from stoker_store.jobs.deliveries import Deliveries, Delivery
from stoker_store.jobs.rows import JobRow
from stoker_store.postgres.database import DatabaseUnavailable
from stoker_store.redis.entries import status_entry
from stoker_store.runtime.loops import Tasks, sleep_unless, until_stored

log = logging.getLogger(__name__)

_TIMEOUT = 15
_SLOWEST_BYTES_PER_SECOND = 1_000_000
# A tenant's window grows while its receivers answer, and falls back when one does not.
LEAST_WINDOW, _MOST_WINDOW = 4, 32
# Tries that never recorded an outcome, as when their replica died, beyond those of `webhook_retry_seconds`.
_SPARE_TRIES = 3


@dataclass(slots=True)
class _Lane:
    """One tenant's deliveries."""

    under_way: set[str] = field(default_factory=set)
    window: int = LEAST_WINDOW
    """How many may be under way."""
    large_body: asyncio.Lock = field(default_factory=asyncio.Lock)
    """It sends one large body at a time, which bounds the disk that they wait on."""


class Webhooks:
    def __init__(
        self,
        deliveries: Deliveries,
        settings: Settings,
        signer: UrlSigner,
        tasks: Tasks,
        resolve: Resolver = system_resolver,
        event_of: Callable[[str], Awaitable[Json]] | None = None,
    ) -> None:
        """`event_of` is for deliveries that are not of jobs."""
        self._event_of = event_of
        self._deliveries = deliveries
        self._settings = settings
        self._signer = signer
        self._tasks = tasks
        self._client = GuardedClient(settings.webhook_networks, resolve)
        self._lanes: defaultdict[str, _Lane] = defaultdict(_Lane)
        self._one_ended = asyncio.Event()
        # Hundreds of deliveries may start or end together, and must not take every connection.
        self._database_turn = asyncio.Lock()
        self._large_job_in_memory = asyncio.Lock()

    async def deliver_due(self) -> None:
        """Returns once nothing is due or under way."""
        while True:
            self._one_ended.clear()
            under_way = [job_id for lane in self._lanes.values() for job_id in lane.under_way]
            room = {tenant: max(0, lane.window - len(lane.under_way)) for tenant, lane in self._lanes.items()}
            taken = await self._deliveries.take(room, LEAST_WINDOW, under_way, seconds=2 * _TIMEOUT)
            for delivery in taken:
                self._lanes[delivery.tenant].under_way.add(delivery.job_id)
                self._tasks.start(self._deliver(delivery)).add_done_callback(partial(self._note_end, delivery))
            if not (taken or under_way):
                return
            await sleep_unless(self._one_ended, self._settings.tick_seconds)

    def _note_end(self, delivery: Delivery, _: object) -> None:
        self._lanes[delivery.tenant].under_way.discard(delivery.job_id)
        self._one_ended.set()

    async def _deliver(self, delivery: Delivery) -> None:
        lane = self._lanes[delivery.tenant]
        pauses = self._settings.webhook_retry_seconds[delivery.attempts - 1 :]
        error = None
        try:
            status = await self._send(delivery, lane)
            lane.window = min(lane.window + 1, _MOST_WINDOW)
            if not 200 <= status < 300:
                error = f"The receiver answered {status}."
            if status == 410:
                pauses = []
        except DatabaseUnavailable:
            # It comes due again by itself.
            return
        except PrivateAddress:
            error, pauses = "The URL leads to a private address, and webhook_networks does not allow it.", []
        except (Undeliverable, httpx.InvalidURL, UnicodeError) as cause:
            error, pauses = str(cause), []
        except (httpx.HTTPError, OSError) as cause:
            lane.window = LEAST_WINDOW
            error = f"The receiver could not be reached: {type(cause).__name__}."
        except Exception:
            log.exception("The webhook of %s could not be sent", delivery.job_id)
            error = "Something went wrong in the server. Its log has the details."
        if error:
            log.warning("The webhook of %s failed. %s", delivery.job_id, error, extra={"job_id": delivery.job_id})
        retry_seconds = pauses[0] * random.uniform(1, 1.1) if error and pauses else None
        async with self._database_turn:
            await until_stored(partial(self._deliveries.record, delivery.job_id, error, retry_seconds))

    async def _send(self, delivery: Delivery, lane: _Lane) -> int:
        if delivery.attempts > 1 + len(self._settings.webhook_retry_seconds) + _SPARE_TRIES:
            raise Undeliverable("Too many tries were cut off before they had an outcome.")
        if not (keys := self._settings.tenant(delivery.tenant).webhook_keys):
            raise Undeliverable(f"tenants.{delivery.tenant}.webhook_secret is not set.")
        await self._signer.load()
        async with contextlib.AsyncExitStack() as stack:
            body = stack.enter_context(contextlib.closing(SignedBody()))
            if self._event_of:
                async with self._database_turn:
                    body.write(delivery.job_id, dumps(await self._event_of(delivery.job_id)).encode(), keys)
            elif not await self._write_small(body, delivery.job_id, keys):
                await stack.enter_async_context(lane.large_body)
                await self._write_large(body, delivery.job_id, keys)
            await stack.enter_async_context(asyncio.timeout(_TIMEOUT + body.size / _SLOWEST_BYTES_PER_SECOND))
            async with self._client.stream("POST", httpx.URL(delivery.url), body.headers, body.chunks) as answer:
                return answer.status_code

    async def _write_small(self, body: SignedBody, job_id: str, keys: list[bytes]) -> bool:
        """False if the job is large."""
        async with self._database_turn:
            row = _existing(await self._deliveries.job(job_id))
        if row.whole:
            self._write(body, row, keys)
        return row.whole

    async def _write_large(self, body: SignedBody, job_id: str, keys: list[bytes]) -> None:
        async with self._large_job_in_memory:
            row = _existing(await self._deliveries.load(_existing(await self._deliveries.job(job_id))))
            await asyncio.to_thread(self._write, body, row, keys)

    def _write(self, body: SignedBody, row: JobRow, keys: list[bytes]) -> None:
        body.write(row.id, self._signer.entry(status_entry(row)).json.encode(), keys)


def _existing(row: JobRow | None) -> JobRow:
    if row is None:
        raise Undeliverable("The job is gone.")
    return row
