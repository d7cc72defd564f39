"""Writes the clients' generated files: the blocking SDK, and the types of each kind. Run it with `make reference`."""

import subprocess
import sys
import tempfile
from pathlib import Path

import unasync

from tests.support import javascript_types, sdk_types

ROOT = Path(__file__).parents[2]
SDK = ROOT / "client/stoker"
JAVASCRIPT = ROOT / "api/stoker_api/client"

_BLOCKING_NAMES = {
    "AsyncStoker": "Stoker",
    "AsyncClient": "Client",
    "aclose": "close",
    "aread": "read",
    "aiter_bytes": "iter_bytes",
    # For `sleep`, which is all that the client may use of it.
    "asyncio": "time",
}


def blocking_client():
    with tempfile.TemporaryDirectory() as folder:
        rule = unasync.Rule(str(SDK), folder, additional_replacements=_BLOCKING_NAMES)
        unasync.unasync_files([str(SDK / "async_client.py")], [rule])
        _docstring, code = (Path(folder) / "async_client.py").read_text().split("\n", 1)
    code = code.replace("`Stoker`, with every method awaitable.", "Safe to share between threads.")
    return f'"""The blocking client. Generated from async_client.py by `make reference`."""\n{code}'


def tidied(source, path):
    """As ruff would have it: imports sorted and all used, `yield from` for a loop, and the project's format."""
    for command in (["check", "--fix-only", "--unsafe-fixes", "--select", "I,F401,UP028"], ["format"]):
        ruff = [sys.executable, "-m", "ruff", *command, "--quiet", "--stdin-filename", path]
        source = subprocess.check_output(ruff, input=source, text=True, cwd=ROOT)
    return source


def render():
    sources = {
        SDK / "client.py": blocking_client(),
        SDK / "options.py": sdk_types.options_module(),
        SDK / "typed.pyi": sdk_types.overloads_stub(),
    }
    javascript = {
        JAVASCRIPT / "schemas.d.ts": javascript_types.declarations(),
        JAVASCRIPT / "rules.js": javascript_types.rules_module(),
    }
    return {path: tidied(source, path) for path, source in sources.items()} | javascript


if __name__ == "__main__":
    for path, source in render().items():
        path.write_text(source)
