import pytest

from tests.support.pgbouncer import running_pgbouncer


@pytest.fixture(scope="module")
def pgbouncer(servers):
    with running_pgbouncer(servers.postgres.url) as pooler:
        yield pooler


@pytest.fixture(params=["direct", "pooled"])
def route(request, pgbouncer):
    """Turns a database's URL into the one to use: the same, or that of PgBouncer."""
    return pgbouncer.url_for if request.param == "pooled" else str
