"""The process of one part. Its argument is the part's folder."""

import os
import sys
import traceback
from pathlib import Path

from bench.gpu_check import beam_speed, doctor, kill, kinds, others, throughput, turns
from bench.gpu_check.results import Results, Row, describe_error
from tests.support.cluster import reaper

RUNS = {
    "doctor": doctor.run,
    "kinds": kinds.run,
    "others": others.run,
    "kill": kill.run,
    "turns": turns.run,
    "engine": throughput.beside_engine,
    "serve": throughput.beside_server,
    "beam": beam_speed.run,
}


def main(folder):
    # However this process ends, nothing that it started is left on the card.
    reaper()
    results = Results.load(folder)
    try:
        RUNS[folder.name](results)
    except Exception as error:
        traceback.print_exc()
        results.add(Row("Runs to its end", describe_error(error), "", passed=False))
    # An engine's threads, and those that follow a stuck job, cannot be joined.
    os._exit(0)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
