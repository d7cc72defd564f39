"""Counts the words of a text file, and goes on where it was if its worker is lost.

stoker up --config examples/custom/stoker.toml
stoker run counter notes=@README.md at_least=5
"""

import collections
import csv
import re
from pathlib import Path

from pydantic import BaseModel, Field

from stoker_workers.custom import Context, CustomModel

WORD = re.compile(r"\w+(?:'\w+)*")
STEP_BYTES = 2**18
# A checkpoint holds 1 MiB. Past this many different words, the job keeps the last one that it saved.
CHECKPOINT_WORDS = 20_000


class Input(BaseModel):
    notes: Path = Field(description="A text file in UTF-8.")
    at_least: int = Field(1, ge=1, description="Leave rarer words out of the report.")


class Output(BaseModel):
    words: int
    commonest: list[str]
    report: Path = Field(description="Each word and its count, as CSV.")


class Counter(CustomModel):
    def load(self) -> None:
        self.ignored = set(self.settings.get("ignore", []))

    def run(self, input: Input, context: Context) -> Output:
        saved = context.checkpoint or {"offset": 0, "counts": {}}
        counts = collections.Counter(saved["counts"])
        size = input.notes.stat().st_size
        context.log(f"Reading {input.notes.name} from byte {saved['offset']}.")
        with input.notes.open("rb") as notes:
            notes.seek(saved["offset"])
            while lines := notes.readlines(STEP_BYTES):
                words = WORD.findall(b"".join(lines).decode().lower())
                counts.update(word for word in words if word not in self.ignored)
                if len(counts) <= CHECKPOINT_WORDS:
                    context.save_checkpoint({"offset": notes.tell(), "counts": counts})
                context.progress(notes.tell(), size, "bytes")

        rows = [(word, count) for word, count in counts.most_common() if count >= input.at_least]
        report = context.folder / f"{input.notes.stem}.csv"
        with report.open("w", encoding="utf-8", newline="") as file:
            csv.writer(file).writerows([("word", "count"), *rows])
        return Output(words=counts.total(), commonest=[word for word, _ in rows[:5]], report=report)
