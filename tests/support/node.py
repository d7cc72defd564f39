"""Node and TypeScript from conda-forge, for the JavaScript client's tests."""

import functools
import json
import subprocess

from stoker_workers import conda
from tests.support.sdk_source import JAVASCRIPT

# The oldest Node that the client supports.
NODE, TYPESCRIPT = 22, "5.9.3"


@functools.cache
def _prefix():
    prefix = conda.cache_folder() / f"node-{NODE}-typescript-{TYPESCRIPT}"
    conda.install("Node and TypeScript", [f"nodejs {NODE}.*", f"typescript =={TYPESCRIPT}"], prefix)
    return prefix


def _node(*arguments, **options):
    done = subprocess.run([_prefix() / "bin/node", *arguments], capture_output=True, text=True, timeout=100, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def tsc(*arguments):
    return _node(_prefix() / "lib/node_modules/typescript/bin/tsc", *arguments)


def npm(*arguments, cwd):
    offline = ["--offline", "--no-audit", "--no-fund", "--no-update-notifier", "--cache", cwd / "npm-cache"]
    return _node(_prefix() / "lib/node_modules/npm/bin/npm-cli.js", *arguments, *offline, cwd=cwd)


def run_module(code, cwd, **options):
    return _node("--input-type=module", "--eval", code, cwd=cwd, **options)


def run_javascript(body, **values):
    """Runs a function's body, which sees the client's exports and `values`. Returns what it returns."""
    program = f"""
        import {{ json }} from "node:stream/consumers";
        import {{ Stoker, StokerError, ended, fold, unstarted }} from "stoker-client";
        const {{ {", ".join(values)} }} = await json(process.stdin);
        console.log(JSON.stringify(await (async () => {{ {body} }})()));
    """
    return json.loads(run_module(program, JAVASCRIPT, input=json.dumps(values)))
