"""How beams look in a terminal."""

import io

import pytest
from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from stoker_cli.views import beam as views


def beams(*texts):
    return {"outputs": [{"text": text, "score": -rank, "finish_reason": None} for rank, text in enumerate(texts, 1)]}


@pytest.fixture
def screen(monkeypatch):
    console = Console(file=io.StringIO(), force_terminal=True, width=30, height=5, _environ={"TERM": "xterm"})
    monkeypatch.setattr(views, "notes", console)
    return console.file


def test_beams_are_redrawn_in_place_and_fit_the_screen(screen):
    view = views.BeamView()
    view.update(beams("[red]a\x1b[2J\nb", "漢" * 40 + "end", "third", "fourth"), {"done": 3, "total": 9})
    drawn = screen.getvalue()
    view.close()
    lines = Text.from_ansi(drawn.replace("\x1b[?25l", "")).plain.splitlines()
    assert lines[:2] == ["Step 3 of at most 9", "  -1.000  [red]a\ufffd[2J↵b"]
    assert lines[2].endswith("漢end")
    assert len(lines) == 4
    assert max(map(cell_len, lines)) <= 30
    assert "\x1b[1A\x1b[2K" in screen.getvalue()[len(drawn) :], "the lines were not erased"


def test_the_last_beams_are_printed_whole(screen, capsys):
    view = views.BeamView()
    view.update(beams("old"), {"done": 1, "total": 9})
    view.update(beams(" one\ntwo", "x" * 50), None)
    view.close()
    assert capsys.readouterr().out == f"  -1.000  one\n          two\n  -2.000  {'x' * 50}\n"
