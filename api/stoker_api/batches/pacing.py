"""Keeps a long loop over a batch's lines from holding up the live streams that this process also serves."""

import asyncio
import time

_PAUSE_EVERY_SECONDS = 0.005


class Pacer:
    def __init__(self) -> None:
        self._paused_at = time.monotonic()

    async def pause_if_due(self) -> None:
        if time.monotonic() > self._paused_at + _PAUSE_EVERY_SECONDS:
            await asyncio.sleep(0.001)
            self._paused_at = time.monotonic()
