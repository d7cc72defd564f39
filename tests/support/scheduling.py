"""Which group of tests each of xdist's processes takes next.

An engine keeps a core busy, and most other tests wait on timers. So one process runs the groups that load a model, and
the other the rest, until either runs out.
"""

import pytest
from xdist.scheduler import LoadGroupScheduling

WITH_A_MODEL = "model-"
# A process is given its next group when this many tests are left, so it would hoard the smallest, which are long.
_TESTS_AHEAD = 2


class _ModelsApart(LoadGroupScheduling):
    def _assign_work_unit(self, node):
        runs_models = node is self.nodes[0]

        def rank(group):
            size = len(self.workqueue[group])
            return group.startswith(WITH_A_MODEL) != runs_models, size > _TESTS_AHEAD, -size

        self.workqueue.move_to_end(min(self.workqueue, key=rank), last=False)
        super()._assign_work_unit(node)


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_make_scheduler(config, log):
    return _ModelsApart(config, log) if config.getvalue("dist") == "loadgroup" else None
