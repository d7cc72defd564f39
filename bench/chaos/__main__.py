import argparse
import sys

from bench.chaos import __doc__
from bench.chaos.run import run

parser = argparse.ArgumentParser(prog="python -m bench.chaos", description=__doc__)
for name, default in {"jobs": 30_000, "faults": 200, "seed": 1}.items():
    parser.add_argument(f"--{name}", type=int, default=default)
parser.add_argument("--no-fencing", dest="fencing", action="store_false", help="Show that the checks can fail.")
report = run(**vars(parser.parse_args()))
print(report)
sys.exit(any(report.violations.values()))
