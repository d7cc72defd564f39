import sys

import pytest

from tests.support.cluster import ROOT, Cluster
from tests.support.examples import blocks
from tests.support.waiting import until

MODULE = "tests.workers.custom.models"


@pytest.fixture(scope="package")
def custom_cluster(servers, tmp_path_factory):
    """`meeting` has no worker at first. `shout` is the docs' example, and lies in the working folder."""
    folder = tmp_path_factory.mktemp("custom")
    for name in ("imports", "tmp"):
        (folder / name).mkdir()
    (folder / "shout.py").write_text(blocks(ROOT / "docs/custom.md", "python")[0])
    models = {
        "probe": {"task": "custom", "source": f"{MODULE}:Probe", "engine": {"size": 3}},
        "meeting": {"task": "custom", "source": f"{MODULE}:Meeting", "slots": 2},
        "shout": {"task": "custom", "source": "shout:Shout", "engine": {"mark": "!"}},
    }
    # With -P, as under the `stoker` script, Python itself does not look in the working folder.
    program = ["env", f"IMPORTS={folder / 'imports'}", f"TMPDIR={folder / 'tmp'}", sys.executable, "-P"]
    with Cluster(servers, folder, [*program, "-m", "stoker_cli"], models=models, admin_key="k" * 16) as cluster:
        cluster.start(workers=["probe", "shout"])
        until(lambda: sum(bool(model.input_schema) for model in cluster.client.models()) == 2)
        yield cluster
        print(cluster.logs())


@pytest.fixture
def cluster(custom_cluster):
    yield custom_cluster
    custom_cluster.client.cancel_many(all=True)
