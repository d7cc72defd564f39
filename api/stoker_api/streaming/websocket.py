"""One WebSocket: ops in, answers and events out."""

import asyncio
import contextlib
from collections.abc import Callable, Coroutine
from typing import Any, Protocol

from fastapi import WebSocket, WebSocketDisconnect, status

from stoker_api.auth.authenticator import Authenticator
from stoker_api.auth.caller import Caller
from stoker_api.http.json_limits import parse
from stoker_api.jobs.service import JobService
from stoker_api.streaming.follower import Follower, FollowerFactory
from stoker_api.streaming.hub import Budget
from stoker_api.streaming.status_feed import StatusFeed
from stoker_schemas.access import Scope
from stoker_schemas.codec import Json, dumps
from stoker_schemas.config import Limits
from stoker_schemas.errors import Code, Failure, refused, validated
from stoker_schemas.requests import SocketOp
from stoker_store.runtime.loops import Tasks

_WATCH = "*"


class SocketSession:
    def __init__(
        self,
        socket: WebSocket,
        caller: Caller,
        budget: Budget,
        *,
        authenticator: Authenticator,
        jobs: JobService,
        follow: FollowerFactory,
        status_feed: StatusFeed,
        limits: Limits,
    ) -> None:
        self._socket = socket
        self._caller = caller
        self._budget = budget
        self._authenticator = authenticator
        self._jobs = jobs
        self._follow = follow
        self._status_feed = status_feed
        self._limits = limits
        self._tasks = Tasks()
        self._feeds: dict[str, asyncio.Task[None]] = {}
        # Replays take turns, so that a client that reads nothing holds one page and not one for each job.
        self._replay_lock = asyncio.Lock()

    async def serve_one_job(self, job_id: str, after: int) -> None:
        # Before the socket is accepted, so that an unknown job is refused with its HTTP status.
        async with self._follow(self._caller.tenant, job_id, after, self._budget) as follower:
            await self._serve_follower(job_id, follower)

    async def serve_any_job(self) -> None:
        await self._socket.accept()
        self._budget.disconnect = lambda: self._tasks.start(
            _until_disconnected(self._socket.close(4000 + Code.UNAUTHORIZED.status))
        )
        await self._listen(self._handle)

    async def _serve_follower(self, job_id: str, follower: Follower) -> None:
        async def relay_and_close() -> None:
            code = status.WS_1011_INTERNAL_ERROR
            try:
                await self._relay(follower)
                code = status.WS_1000_NORMAL_CLOSURE if follower.finished else status.WS_1012_SERVICE_RESTART
            except Failure as failure:
                code = 4000 + failure.code.status
            finally:
                await self._socket.close(code)

        async def handle(op: SocketOp) -> None:
            if op.op != "cancel" or op.job_id not in (None, job_id):
                raise Failure(Code.INVALID_INPUT, 'This socket takes only {"op": "cancel"}. Use /v1/ws.', "op")
            await self._authenticator.count(self._caller.tenant, "cancels")
            await self._authenticator.authorize_for_job(self._caller, "cancel", job_id)
            await self._jobs.cancel(self._caller.tenant, job_id)

        await self._socket.accept()
        self._tasks.start(_until_disconnected(relay_and_close()))
        await self._listen(handle)

    async def _listen(self, handle: Callable[[SocketOp], Coroutine[Any, Any, None]]) -> None:
        async def answer_ops() -> None:
            while (message := await self._socket.receive())["type"] == "websocket.receive":
                op = None
                try:
                    raw = message.get("text") or message.get("bytes") or ""
                    op = validated(SocketOp, parse(raw, self._limits))
                    await handle(op)
                except Failure as failure:
                    await self._answer("rejected", op, error=failure.to_json())
                # Thousands of ops can arrive in one read, and one that is refused waits for nothing.
                await asyncio.sleep(0)

        try:
            await _until_disconnected(answer_ops())
        finally:
            await self._tasks.stop()

    async def _handle(self, op: SocketOp) -> None:
        scope: Scope = "cancel" if op.op == "cancel" else "read"
        # Counted first, since the check may ask Postgres. Anyone may end a subscription of their own.
        if op.op != "unsubscribe":
            await self._authenticator.count(self._caller.tenant, "cancels" if op.op == "cancel" else "subscriptions")
            await self._authenticator.authorize_for_job(self._caller, scope, None if op.op == "watch" else op.job_id)
        if op.op == "watch":
            await self._answer("ok", op)
            return await self._replace_feed(_WATCH, self._report_statuses)
        if op.job_id is None:
            raise refused("job_id", f"Needed for {op.op}.")
        if op.op == "subscribe":
            return await self._subscribe(op, op.job_id)
        if op.op == "cancel":
            await self._jobs.cancel(self._caller.tenant, op.job_id)
        else:
            await self._replace_feed(op.job_id, None)
        return await self._answer("ok", op)

    async def _subscribe(self, op: SocketOp, job_id: str) -> None:
        most = self._limits.max_subscriptions
        if job_id not in self._feeds and len(self._feeds) - (_WATCH in self._feeds) >= most:
            message = f"This socket already follows {most} jobs (limits.max_subscriptions)."
            raise Failure(Code.TOO_MANY_SUBSCRIPTIONS, message)
        answered = asyncio.Event()

        async def feed() -> None:
            try:
                async with self._follow(self._caller.tenant, job_id, op.after, self._budget) as follower:
                    await self._answer("ok", op)
                    answered.set()
                    await self._relay(follower)
            except Failure as failure:
                await self._answer("rejected", op, error=failure.to_json())
            finally:
                answered.set()

        await self._replace_feed(job_id, feed)
        await answered.wait()

    async def _replace_feed(self, key: str, feed: Callable[[], Coroutine[Any, Any, None]] | None) -> None:
        async def run(feed: Callable[[], Coroutine[Any, Any, None]]) -> None:
            try:
                await _until_disconnected(feed())
            finally:
                del self._feeds[key]

        if old := self._feeds.get(key):
            old.cancel()
            await asyncio.wait([old])
        if feed:
            self._feeds[key] = self._tasks.start(run(feed))
            await asyncio.sleep(0)

    async def _relay(self, follower: Follower) -> None:
        async with contextlib.aclosing(follower.batches(self._replay_lock)) as batches:
            async for batch in batches:
                for entry in batch:
                    await self._socket.send_text(entry.json)

    async def _report_statuses(self) -> None:
        await self._status_feed.run(self._caller, self._budget, self._send)

    async def _answer(self, type_: str, op: SocketOp | None, **more: Json) -> None:
        await self._send({"type": type_, "op": op.op if op else None, "job_id": op.job_id if op else None, **more})

    async def _send(self, message: Json) -> None:
        await self._socket.send_text(dumps(message))


class SessionFactory(Protocol):
    """`SocketSession`, with the arguments that are the same for every socket filled in."""

    def __call__(self, socket: WebSocket, caller: Caller, budget: Budget) -> SocketSession: ...


async def _until_disconnected(work: Coroutine[Any, Any, None]) -> None:
    # Starlette and uvicorn raise RuntimeError for a send after the close.
    with contextlib.suppress(WebSocketDisconnect, RuntimeError, OSError):
        await work
