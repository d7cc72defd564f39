"""One deployment with keys, in which each test has a tenant of its own. Only `scripted` has a worker."""

import contextlib
import secrets

import pytest

from tests.api.console.support import sign_in
from tests.support.cluster import Cluster, scripted_model
from tests.support.groups import for_this_group


@pytest.fixture(scope="module")
def site(servers, tmp_path_factory):
    unserved = {"unserved": "text", "ears": "whisper", "painter": "image", "vectors": "embed"}
    models = {"scripted": scripted_model()} | {name: scripted_model(task=task) for name, task in unserved.items()}

    @contextlib.contextmanager
    def start():
        with Cluster(servers, tmp_path_factory.mktemp("site"), models=models, admin_key="the-first-admin-key") as site:
            yield site.start()

    return for_this_group("console site", start)


@pytest.fixture
def tenant():
    return f"keeper-{secrets.token_hex(2)}"


@pytest.fixture
def key(site, tenant):
    return site.new_key(tenant)


@pytest.fixture
def user(site, key):
    """The tenant's client."""
    with contextlib.closing(site.client_with(key)) as client:
        yield client
        client.cancel_many(all=True)


@pytest.fixture
def page(site, key, console):
    """The list of jobs, signed in. The key is made first, before Playwright takes the event loop."""
    page = console(site)
    sign_in(page, key)
    return page
