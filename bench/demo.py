"""`make demo` in a fresh clone with empty caches, beside the released commit's.

Both download everything, so the ratio depends on the network. Each line of their output is shown with its time.
"""

import argparse
import os
import subprocess
import tempfile
import time
from pathlib import Path

from bench.common import verdict

RELEASED = "62a7265"
_ROOT = Path(__file__).parent.parent


def empty_caches(folder):
    """Every cache follows one of these variables. HOME stays, since it may say where Python and the index are."""
    names = ("XDG_CACHE_HOME", "STOKER_CACHE_DIR", "UV_CACHE_DIR", "PIP_CACHE_DIR", "HF_HOME", "VLLM_CACHE_ROOT")
    caches = {name: str(folder / name.lower()) for name in (*names, "TORCHINDUCTOR_CACHE_DIR")}
    return caches | {"HF_HUB_CACHE": str(folder / "hf_home" / "hub")}


def time_demo(commit):
    """The seconds that it takes, and the gigabytes of its environment."""
    with tempfile.TemporaryDirectory() as temporary:
        folder, clone = Path(temporary), Path(temporary, "stoker")
        # Root's servers run as another user.
        folder.chmod(0o755)
        sha = subprocess.check_output(["git", "rev-parse", commit], cwd=_ROOT, text=True).strip()
        subprocess.run(["git", "clone", "--quiet", "--no-checkout", _ROOT, clone], check=True)
        subprocess.run(["git", "checkout", "--quiet", sha], cwd=clone, check=True)
        env, began = os.environ | empty_caches(folder), time.perf_counter()
        with subprocess.Popen(
            ["make", "demo"], cwd=clone, env=env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
        ) as demo:
            for line in demo.stdout:
                print(f"{time.perf_counter() - began:6.1f} {line}", end="", flush=True)
        seconds = time.perf_counter() - began
        assert demo.returncode == 0, f"make demo failed at {commit}"
        gigabytes = int(subprocess.check_output(["du", "-s", "-B1", clone / ".venv"]).split()[0]) / 1e9
        print(f"{sha[:7]}: {seconds:.0f} s, and {gigabytes:.2f} GB in .venv", flush=True)
        return seconds, gigabytes


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", metavar="COMMIT", help="Time this commit, and compare nothing.")
    if only := parser.parse_args().only:
        time_demo(only)
        return
    released, _ = time_demo(RELEASED)
    seconds, gigabytes = time_demo("HEAD")
    verdict("make demo", f"{seconds / released:.2f} of the released commit's time", 0.5, seconds <= released / 2)
    verdict("Its environment", f"{gigabytes:.2f} GB", "under 3.5 GB", gigabytes < 3.5)


if __name__ == "__main__":
    main()
