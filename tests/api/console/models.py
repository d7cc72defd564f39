"""Custom models with a field of each sort."""

import time
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, Field

from stoker_workers.custom import Context, CustomModel


class Input(BaseModel):
    title: str = Field(description="Logged as it is.")
    pages: list[Path]
    copies: int = Field(1, ge=1)
    colour: Literal["red", "blue"] = "red"
    stapled: bool = True
    glossy: bool | None = None
    notes: dict[str, str] = {}
    wait_for: str | None = None


class Output(BaseModel):
    options: dict[str, int | str | bool]
    notes: dict[str, str]
    book: Path


class Binder(CustomModel):
    def run(self, input: Input, context: Context) -> Output:
        context.log(input.title)
        while input.wait_for and not Path(input.wait_for).exists():
            context.progress(1, 2)
            time.sleep(0.05)
        book = context.folder / "book.txt"
        book.write_text("".join(page.read_text() for page in input.pages) * input.copies)
        return Output(options=input.model_dump(include={"copies", "colour", "stapled"}), notes=input.notes, book=book)


class Number(BaseModel):
    value: float


class Doubler(CustomModel):
    def run(self, input: Number, context: Context) -> Number:
        return Number(value=2 * input.value)
