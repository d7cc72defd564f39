"""The classes that these tests serve. Each process that imports this says so, in a folder that the test names."""

import asyncio
import os
import sys
import time
from datetime import date
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, WithJsonSchema, field_validator

from stoker_workers.custom import Context, CustomModel

if imports := os.environ.get("IMPORTS"):
    (Path(imports) / str(os.getpid())).touch()


class Cover(BaseModel):
    kind: Literal["cover"] = "cover"
    image: Path


class Caption(BaseModel):
    kind: Literal["caption"]
    image: str


class Input(BaseModel):
    model_config = ConfigDict(strict=True)

    do: Literal["echo", "raise", "exit", "next", "wrong", "missing", "flood", "block", "count"] = "echo"
    text: str = ""
    number: int = Field(1, ge=1)
    maybe: int | None = 5
    day: date | None = None
    code: str = Field("a", pattern=r"^\p{L}+$")
    files: list[Path] = []
    cover: Cover | Caption | None = None
    fallback: Path = Path("/on/the/worker")
    hidden: Annotated[Path, WithJsonSchema({"type": "string"})] | None = None
    data: Any = None

    @field_validator("text")
    @classmethod
    def _polite(cls, text):
        if text == "rude":
            raise ValueError("Say it nicely")
        return text


class Output(BaseModel):
    seen: dict[str, Any] = {}
    copies: list[Path] = []
    cover: Cover | None = Field(None, serialization_alias="front")
    either: Path | str = ""
    data: Any = None


class Probe(CustomModel):
    """Does what `do` says. For `block` and `count`, `text` is a file that must exist before it ends."""

    def load(self):
        self.calls = 0

    def run(self, input: Input, context: Context) -> Output:
        self.calls += 1
        try:
            return getattr(self, f"_{input.do}")(input, context)
        finally:
            self.calls -= 1

    def _echo(self, input, context):
        context.log("echoing")
        seen = input.model_dump(mode="json", include={"text", "number", "maybe", "day"})
        seen |= {"calls": self.calls, "folder": str(context.folder), "settings": self.settings}
        for file in input.files:
            file.write_bytes(file.read_bytes().upper())
        cover = input.cover if isinstance(input.cover, Cover) else None
        return Output(seen=seen, copies=input.files, cover=cover, either=input.text, data=input.data)

    def _raise(self, input, context):
        context.log("about to fail")
        raise ValueError("The lamp is out.")

    def _exit(self, input, context):
        sys.exit(2)

    def _next(self, input, context):
        next(iter([]))

    def _wrong(self, input, context):
        return {"seen": {}}

    def _missing(self, input, context):
        return Output(copies=[context.folder / "never written"])

    def _flood(self, input, context):
        for number in range(50_000):
            context.log(f"line {number}")
        return Output()

    def _block(self, input, context):
        context.log(context.folder)
        while not Path(input.text).exists():
            time.sleep(0.01)
        return Output()

    def _count(self, input, context):
        start = context.checkpoint or 0
        context.log(f"from {start} in {context.folder}")
        context.save_checkpoint(start + 1)
        while not Path(input.text).exists():
            context.progress(start + 1, 3)
            time.sleep(0.01)
        return Output(data=start)


class Wait(BaseModel):
    together: int
    file: Path | None = None


class Met(BaseModel):
    cancelled: int


class Meeting(CustomModel):
    """A job ends once that many have arrived."""

    async def load(self):
        self.arrived = self.cancelled = 0

    async def run(self, input: Wait, context: Context) -> Met:
        self.arrived += 1
        context.log("arrived")
        try:
            while self.arrived < input.together:
                await asyncio.sleep(0.01)
        except asyncio.CancelledError:
            self.cancelled += 1
            raise
        return Met(cancelled=self.cancelled)
