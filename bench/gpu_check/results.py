"""What one part has found. It is saved after every row, so a part that dies keeps the rows that it had."""

import json
import traceback
from dataclasses import asdict, dataclass, field
from pathlib import Path

PARTS = ("doctor", "kinds", "others", "kill", "turns", "engine", "serve", "beam")
_FILE = "results.json"


@dataclass
class Row:
    check: str
    figure: str
    target: str
    passed: bool | None
    """None for a figure that has no target on this machine."""


@dataclass
class Results:
    folder: Path
    machine: str
    random_tasks: list[str]
    """The tasks whose models have random weights."""
    date: str
    seconds: float | None = None
    """None until the part has ended."""
    rows: list[Row] = field(default_factory=list)

    @staticmethod
    def exists(folder):
        return (folder / _FILE).exists()

    @classmethod
    def load(cls, folder):
        saved = json.loads((folder / _FILE).read_text())
        rows = [Row(**row) for row in saved.pop("rows")]
        return cls(folder=folder, rows=rows, **saved)

    def save(self):
        fields = asdict(self)
        del fields["folder"]
        draft = self.folder / f"{_FILE}.new"
        draft.write_text(json.dumps(fields, indent=2))
        draft.replace(self.folder / _FILE)

    def add(self, row):
        print(row, flush=True)
        self.rows.append(row)
        self.save()

    def check(self, name, target, measure, *arguments):
        """`measure` returns a figure, and whether it meets the target. An error fails this row and no other."""
        try:
            figure, passed = measure(*arguments)
        except Exception as error:
            traceback.print_exc()
            figure, passed = describe_error(error), False
        self.add(Row(name, figure, target, bool(passed)))


def describe_error(error):
    # A bare assert has no message, but its line says what did not hold.
    message = str(error) or traceback.extract_tb(error.__traceback__)[-1].line
    return f"{type(error).__name__}: {message}"
