"""How many statements an idle replica makes, as Postgres's log counts them, with few models and with many."""

import sys
import time

from bench.common import deployment, verdict
from tests.support.cluster import scripted_model
from tests.support.statements import StatementLog

SECONDS = float(sys.argv[1]) if len(sys.argv) > 1 else 12
TARGET = 5


def rate_with_one_more_replica(cluster, log):
    cluster.start_api()
    # Past the first run of each pass.
    time.sleep(2)
    before = log.count()
    time.sleep(SECONDS)
    return (log.count() - before) / SECONDS


if __name__ == "__main__":
    for models in (1, 200):
        with deployment(models={f"model-{number}": scripted_model() for number in range(models)}) as cluster:
            log = StatementLog(cluster.servers, cluster.settings.database_url)
            leader = rate_with_one_more_replica(cluster, log)
            follower = rate_with_one_more_replica(cluster, log) - leader
        for role, rate in (("leader", leader), ("follower", follower)):
            verdict(f"Idle {role}, models: {models}", f"{rate:.1f} statements/s", f"{TARGET}/s", rate <= TARGET)
