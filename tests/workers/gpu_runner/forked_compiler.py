"""Starts a worker's grammar compiler as a fork. As a new program, it would import torch again for each worker."""

import asyncio
import multiprocessing
import socket
import sys
from types import SimpleNamespace

from stoker_workers.text import grammars

_start_program = asyncio.create_subprocess_exec


def _serve(connection):
    sys.stdin, sys.stdout = connection.makefile("r"), connection.makefile("w")
    grammars._serve()


async def _start(*command, **options):
    if command[-1] != grammars.__name__:
        return await _start_program(*command, **options)
    near_end, far_end = socket.socketpair()
    process = multiprocessing.get_context("fork").Process(target=_serve, args=(far_end,), daemon=True)
    process.start()
    far_end.close()
    reader, detokenizer = await asyncio.open_connection(sock=near_end)
    return SimpleNamespace(
        stdin=detokenizer,
        stdout=reader,
        returncode=None,
        kill=process.kill,
        wait=lambda: asyncio.to_thread(process.join),
    )


def install():
    asyncio.create_subprocess_exec = _start
