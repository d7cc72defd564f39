"""Finds the newest jobs that match. What no index serves is matched here, for a bounded number of jobs a request."""

import unicodedata
from collections.abc import Iterator
from typing import Any, NamedTuple

from stoker_api.http.turns import heavy_step
from stoker_api.jobs.pages import in_reads, memory_for
from stoker_api.jobs.viewer import Viewer
from stoker_schemas.codec import dumps
from stoker_schemas.requests import JobQuery
from stoker_store.jobs.listings import Entry, Listings, Page, Searched
from stoker_store.jobs.rows import AFTER_EVERY_ID, first_id_at

MOST_JOBS = 10_000
_MOST_BYTES = 2**24
_CANDIDATES = 500
# An id has the API's time, and `created_at` the database's.
_CLOCK_SKEW_SECONDS = 60
# Or else "user" and "text" would find every conversation.
_STRUCTURE_OF_MESSAGES = ("role", "type")


class Found(NamedTuple):
    page: Page
    stopped_at: str | None = None
    """The last job that it looked at, if it stopped with room on the page."""


class Search:
    def __init__(self, listings: Listings, viewer: Viewer, query: JobQuery, most_jobs: int = MOST_JOBS) -> None:
        self._listings = listings
        self._viewer = viewer
        self._query = query
        self._most_jobs = most_jobs
        self._text = _folded(query.q or "")

    async def newest(self) -> Found:
        query, start, oldest = self._query, self._query.after or AFTER_EVERY_ID, ""
        if not query.is_search:
            return await self._candidates(query, start)
        if query.created_before:
            start = min(start, first_id_at("job", query.created_before.timestamp() + _CLOCK_SKEW_SECONDS))
        if query.created_after:
            oldest = first_id_at("job", query.created_after.timestamp() - _CLOCK_SKEW_SECONDS)
        return await self._between(start, oldest)

    async def _between(self, start: str, oldest: str) -> Found:
        wider, limit = self._query.model_copy(update={"limit": _CANDIDATES}), self._query.limit
        found: list[Entry] = []
        jobs = size = 0
        while True:
            page, stopped_at = await self._candidates(wider, start)
            for entries in in_reads(page.entries):
                found += await self._matching(entries)
                start = entries[-1].id
                jobs += len(entries)
                size += sum(entry.size for entry in entries)
                if len(found) > limit:
                    return Found(Page(found[:limit], has_more=True))
                if start < oldest:
                    return Found(Page(found, has_more=False))
                if jobs >= self._most_jobs or size >= _MOST_BYTES:
                    return Found(Page(found, has_more=True), start)
            if stopped_at and stopped_at >= oldest:
                return Found(Page(found, has_more=True), stopped_at)
            if stopped_at or not page.has_more:
                return Found(Page(found, has_more=False))

    async def _candidates(self, query: JobQuery, start: str) -> Found:
        """Those that match the filters which Postgres applies."""
        if not query.all_tenants:
            return Found(await self._listings.newest(query.tenant or self._viewer.tenant, query, start))
        page, floor = await self._listings.of_all_tenants(self._viewer.tenant, query, start, self._most_jobs)
        return Found(page._replace(has_more=True), floor) if floor and not page.has_more else Found(page)

    async def _matching(self, entries: list[Entry]) -> list[Entry]:
        async with memory_for(entries), heavy_step():
            jobs = await self._listings.searched(self._viewer.tenant, entries, with_input=bool(self._text))
            ids = {job.id for job in jobs if self._matches(job)}
        return [entry for entry in entries if entry.id in ids]

    def _matches(self, job: Searched) -> bool:
        query = self._query
        if query.created_after and job.created_at < query.created_after:
            return False
        if query.created_before and job.created_at >= query.created_before:
            return False
        if not self._viewer.may_read(job.tenant):
            job = job._replace(input=None, metadata={})
        pairs = (f"{name}={value if isinstance(value, str) else dumps(value)}" for name, value in job.metadata.items())
        if query.metadata and not set(query.metadata).issubset(pairs):
            return False
        return not self._text or any(self._text in _folded(text) for text in _texts_in([job.group_name, job.input]))


def _folded(text: str) -> str:
    return unicodedata.normalize("NFC", text.casefold())


def _texts_in(value: Any, in_messages: bool = False) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict):
        for name, inner in value.items():
            if not (in_messages and name in _STRUCTURE_OF_MESSAGES):
                yield from _texts_in(inner, in_messages or name == "messages")
    elif isinstance(value, list):
        for inner in value:
            if not isinstance(inner, int | float):
                yield from _texts_in(inner, in_messages)
