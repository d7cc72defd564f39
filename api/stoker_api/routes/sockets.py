"""The two WebSocket routes."""

from fastapi import APIRouter, WebSocket

from stoker_api.auth.dependencies import Conversing, Reading
from stoker_api.routes.sse import After
from stoker_api.streaming.follower import Follower
from stoker_api.streaming.websocket import Conversation

router = APIRouter()


@router.websocket("/v1/jobs/{job_id}/ws")
async def job_socket(socket: WebSocket, caller: Reading, job_id: str, after: After = 0) -> None:
    with caller.service.socket(caller.key) as budget:
        async with Follower(caller.desk, caller.tenant, job_id, after, budget) as follower:
            await Conversation(socket, caller, budget).about_one_job(job_id, follower)


@router.websocket("/v1/ws")
async def shared_socket(socket: WebSocket, caller: Conversing) -> None:
    with caller.service.socket(caller.key) as budget:
        await Conversation(socket, caller, budget).about_any_job()
