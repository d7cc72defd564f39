"""The two WebSocket routes."""

from fastapi import WebSocket

from stoker_api.auth.dependencies import Reader, SocketUser
from stoker_api.routes.dependencies import SessionDep, SocketsDep
from stoker_api.routes.router import Router
from stoker_api.routes.sse import After

router = Router()


@router.websocket("/v1/jobs/{job_id}/ws")
async def job_socket(
    socket: WebSocket, caller: Reader, sockets: SocketsDep, new_session: SessionDep, job_id: str, after: After = 0
) -> None:
    with sockets.admit(caller.key) as budget:
        await new_session(socket, caller, budget).serve_one_job(job_id, after)


@router.websocket("/v1/ws")
async def shared_socket(socket: WebSocket, caller: SocketUser, sockets: SocketsDep, new_session: SessionDep) -> None:
    with sockets.admit(caller.key) as budget:
        await new_session(socket, caller, budget).serve_any_job()
