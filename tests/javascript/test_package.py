"""The npm package as a user installs it: its code, its types and its exports."""

import json
import re
import shutil
from pathlib import Path

import pytest

from stoker_schemas import __version__
from tests.javascript.recorded import STREAMS
from tests.support.node import npm, run_module, tsc
from tests.support.sdk_source import JAVASCRIPT

HERE = Path(__file__).parent


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    folder = tmp_path_factory.mktemp("project")
    (folder / "package.json").write_text('{"type": "module"}')
    npm("install", "--install-links", JAVASCRIPT, cwd=folder)
    return folder


@pytest.mark.slow
def test_the_client_a_users_program_and_real_events_type_check_strictly(project):
    shutil.copy(HERE / "typed_program.ts", project)
    # The types must be true of what real models sent.
    lines = ['import type { JobEvent } from "stoker-client";']
    lines += [
        f"export const stream{number}: JobEvent<{json.dumps(events[-1]['data']['kind'])}>[] = {json.dumps(events)};"
        for number, events in enumerate(STREAMS.values())
    ]
    (project / "recorded.ts").write_text("\n".join(lines))
    config = {"extends": str(HERE / "tsconfig.json"), "include": ["*.ts", f"{JAVASCRIPT}/*"]}
    (project / "tsconfig.json").write_text(json.dumps(config))
    checked = {Path(line).resolve() for line in tsc("--project", project, "--listFiles").splitlines()}
    assert {*JAVASCRIPT.glob("*.js"), project / "typed_program.ts", project / "recorded.ts"} <= checked


def test_the_package_exports_what_it_declares_and_depends_on_nothing(project):
    exported = run_module('console.log(Object.keys(await import("stoker-client")).join(" "))', project).split()
    declared = re.findall(r"(?m)^export (?:class|function) (\w+)", (JAVASCRIPT / "stoker.d.ts").read_text())
    assert sorted(exported) == sorted(declared)
    assert [path.name for path in (project / "node_modules").glob("[!.]*")] == ["stoker-client"]
    assert json.loads((JAVASCRIPT / "package.json").read_text())["version"] == __version__
