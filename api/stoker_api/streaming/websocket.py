"""One WebSocket: ops in, answers and events out."""

import asyncio
import contextlib
from collections.abc import Callable, Coroutine
from typing import Any

from fastapi import WebSocket, WebSocketDisconnect, status

from stoker_api.auth.dependencies import Caller
from stoker_api.http.bodies import parse
from stoker_api.streaming.follower import Follower
from stoker_api.streaming.hub import Budget
from stoker_schemas.codec import Json, dumps
from stoker_schemas.errors import Code, Failure, validated
from stoker_schemas.fleet import Pool
from stoker_schemas.requests import SocketOp
from stoker_store.runtime.loops import Tasks

_WATCH = "*"


class Conversation:
    def __init__(self, socket: WebSocket, caller: Caller, budget: Budget) -> None:
        self._socket, self._caller, self._budget = socket, caller, budget
        self._tasks = Tasks()
        self._feeds: dict[str, asyncio.Task[None]] = {}
        # Replays take turns, so that a client that reads nothing holds one page and not one for each job.
        self._turn = asyncio.Lock()

    async def about_one_job(self, job_id: str, follower: Follower) -> None:
        async def relay_and_close() -> None:
            code = status.WS_1011_INTERNAL_ERROR
            try:
                await self._relay(follower)
                code = status.WS_1000_NORMAL_CLOSURE if follower.finished else status.WS_1012_SERVICE_RESTART
            except Failure as failure:
                code = 4000 + failure.code.status
            finally:
                await self._socket.close(code)

        async def act(op: SocketOp) -> None:
            if op.op != "cancel" or op.job_id not in (None, job_id):
                raise Failure(Code.INVALID_INPUT, 'This socket takes only {"op": "cancel"}. Use /v1/ws.', "op")
            self._caller.require("cancel", job_id)
            await self._caller.desk.cancel(self._caller.tenant, job_id)

        await self._socket.accept()
        self._tasks.start(_until_gone(relay_and_close()))
        await self._listen(act)

    async def about_any_job(self) -> None:
        await self._socket.accept()
        self._budget.hang_up = lambda: self._tasks.start(
            _until_gone(self._socket.close(4000 + Code.UNAUTHORIZED.status))
        )
        await self._listen(self._act)

    async def _listen(self, act: Callable[[SocketOp], Coroutine[Any, Any, None]]) -> None:
        async def answer_ops() -> None:
            while (message := await self._socket.receive())["type"] == "websocket.receive":
                op = None
                try:
                    raw = message.get("text") or message.get("bytes") or ""
                    op = validated(SocketOp, parse(raw, self._caller.service.settings.limits))
                    await act(op)
                except Failure as failure:
                    await self._answer("rejected", op, error=failure.to_json())

        try:
            await _until_gone(answer_ops())
        finally:
            await self._tasks.stop()

    async def _act(self, op: SocketOp) -> None:
        self._caller.require("cancel" if op.op == "cancel" else "read", None if op.op == "watch" else op.job_id)
        if op.op == "watch":
            await self._answer("ok", op)
            return await self._replace_feed(_WATCH, self._report_statuses)
        if op.job_id is None:
            raise Failure(Code.INVALID_INPUT, f"job_id: Needed for {op.op}.", "job_id")
        if op.op == "subscribe":
            return await self._subscribe(op, op.job_id)
        if op.op == "cancel":
            await self._caller.desk.cancel(self._caller.tenant, op.job_id)
        else:
            await self._replace_feed(op.job_id, None)
        return await self._answer("ok", op)

    async def _subscribe(self, op: SocketOp, job_id: str) -> None:
        caller, most = self._caller, self._caller.service.settings.limits.max_subscriptions
        if job_id not in self._feeds and len(self._feeds) - (_WATCH in self._feeds) >= most:
            message = f"This socket already follows {most} jobs (limits.max_subscriptions)."
            raise Failure(Code.TOO_MANY_SUBSCRIPTIONS, message)
        answered = asyncio.Event()

        async def feed() -> None:
            try:
                async with Follower(caller.desk, caller.tenant, job_id, op.after, self._budget) as follower:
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
                await _until_gone(feed())
            finally:
                del self._feeds[key]

        if old := self._feeds.get(key):
            old.cancel()
            await asyncio.wait([old])
        if feed:
            self._feeds[key] = self._tasks.start(run(feed))
            await asyncio.sleep(0)

    async def _relay(self, follower: Follower) -> None:
        async with contextlib.aclosing(follower.batches(self._turn)) as batches:
            async for batch in batches:
                for entry in batch:
                    await self._socket.send_text(entry.json)

    async def _report_statuses(self) -> None:
        desk = self._caller.desk
        watch = desk.hub.watch_tenant(self._caller.tenant, self._budget)
        models = desk.settings.models_of(self._caller.tenant)
        pools = {name: desk.fleet_view.pool(name) for name in models}

        def pool_changed(pool: Pool) -> None:
            if pool.model in models:
                pools[pool.model] = pool
                watch.wake()

        desk.fleet_view.on_change.add(pool_changed)
        try:
            while not watch.closed:
                while pools:
                    await self._send({"type": "pool", "data": pools.pop(next(iter(pools))).model_dump()})
                for e in await watch.take():
                    await self._send({"job_id": e.job_id, "seq": e.seq, "type": "status", "data": {"status": e.status}})
                if watch.stale:
                    watch.stale = False
                    await self._send({"type": "resync", "data": {}})
        finally:
            desk.fleet_view.on_change.remove(pool_changed)
            desk.hub.forget(watch)

    async def _answer(self, verdict: str, op: SocketOp | None, **more: Json) -> None:
        await self._send({"type": verdict, "op": op.op if op else None, "job_id": op.job_id if op else None, **more})

    async def _send(self, message: Json) -> None:
        await self._socket.send_text(dumps(message))


async def _until_gone(work: Coroutine[Any, Any, None]) -> None:
    # Starlette and uvicorn raise RuntimeError for a send after the close.
    with contextlib.suppress(WebSocketDisconnect, RuntimeError, OSError):
        await work
