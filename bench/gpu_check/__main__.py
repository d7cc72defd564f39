"""Checks Stoker on this machine's first GPU, or else on its CPU, and prints a Markdown table."""

import argparse
import contextlib
import os
import shutil
import subprocess
import sys
import time
from datetime import UTC, datetime
from pathlib import Path

from bench.gpu_check import machine
from bench.gpu_check.results import PARTS, Results, Row
from bench.gpu_check.table import all_passed, render
from stoker_cli.stack.part import Part
from tests.support.cluster import ROOT, reaper

TASKS = ("text", "whisper", "image", "embed")


def parse_arguments():
    parser = argparse.ArgumentParser(prog="python -m bench.gpu_check", description=__doc__)
    which = parser.add_mutually_exclusive_group()
    which.add_argument("--part", action="append", choices=PARTS, help="Run only this part. May be repeated.")
    which.add_argument("--table", action="store_true", help="Run nothing, and print the table of the saved parts.")
    parser.add_argument(
        "--random-weights",
        nargs="*",
        choices=TASKS,
        metavar="TASK",
        help=f"Build the models here, with no network: all, or only those of these tasks ({', '.join(TASKS)}).",
    )
    parser.add_argument(
        "--out",
        type=Path,
        default=Path.home() / ".cache" / "stoker-bench" / "gpu-check",
        help="Where each part's results and logs are kept (default: %(default)s).",
    )
    parser.add_argument("--timeout", type=float, default=1800, help="Seconds until a part counts as hung.")
    options = parser.parse_args()
    options.out = options.out.absolute()
    options.random_tasks = [] if options.random_weights is None else sorted(set(options.random_weights or TASKS))
    return options


def run_part(name, options):
    """In a process of its own, so that a crash or a hang costs only this part, and its GPU memory comes back."""
    folder = options.out / name
    if Results.exists(folder):
        shutil.rmtree(folder)
    elif folder.exists():
        sys.exit(f"{folder} is not from an earlier run. Move it, or choose another folder with --out.")
    folder.mkdir(parents=True)
    today = datetime.now(UTC).date().isoformat()
    Results(folder, machine.describe(), options.random_tasks, today).save()

    print(f"Running {name}. Its logs are in {folder}", file=sys.stderr, flush=True)
    command = [sys.executable, "-u", "-m", "bench.gpu_check.part", str(folder)]
    # The reaper marks the environment, so it has to exist before that is copied.
    process_reaper = reaper()
    environment = machine.environment(os.environ, offline=len(options.random_tasks) == len(TASKS))
    part = Part(name, command, process_reaper, folder / "part.log", cwd=ROOT, env=environment)
    began = time.monotonic()
    part.start()
    with contextlib.suppress(subprocess.TimeoutExpired):
        part.process.wait(options.timeout)
    cause = f"was stopped after {options.timeout:g} s" if part.alive else f"exited with {part.process.returncode}"
    part.stop()

    results = Results.load(folder)
    results.seconds = time.monotonic() - began
    if part.process.returncode:
        results.rows.append(Row("Runs to its end", f"It {cause}", "", passed=False))
    results.save()
    for bulky in ("models", "data/postgres", "data/files"):
        shutil.rmtree(folder / bulky, ignore_errors=True)


def main():
    options = parse_arguments()
    names = [name for name in PARTS if name in (options.part or PARTS)]
    if not options.table:
        for name in names:
            run_part(name, options)
    folders = {name: options.out / name for name in names}
    parts = {name: Results.load(folder) if Results.exists(folder) else None for name, folder in folders.items()}
    print(render(parts))
    return 0 if all_passed(parts) else 1


if __name__ == "__main__":
    sys.exit(main())
