"""Two replicas behind the documented nginx, under a prefix. Each test has a tenant of its own."""

import contextlib
import secrets

import pytest

from stoker_cli.stack.servers import free_port
from tests.api.console.support import sign_in
from tests.support.cluster import Cluster, scripted_model
from tests.support.groups import for_this_group
from tests.support.nginx import Nginx, as_documented


@pytest.fixture(scope="module")
def site(servers, tmp_path_factory):
    """Only `scripted` has a worker. The short lease makes the keeper sample more often."""
    unserved = {"unserved": "text", "ears": "whisper", "painter": "image", "vectors": "embed"}
    models = {"scripted": scripted_model(memory_gib=1.5)}
    models |= {name: scripted_model(task=task) for name, task in unserved.items()}

    @contextlib.contextmanager
    def start():
        folder, port = tmp_path_factory.mktemp("site"), free_port()
        settings = {"admin_key": "the-first-admin-key", "public_url": f"http://127.0.0.1:{port}/stoker"}
        with Cluster(servers, folder, models=models, lease_seconds=3, **settings) as site:
            site.start(apis=2)
            with Nginx(folder / "nginx", as_documented(*site.apis), port):
                yield site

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


@pytest.fixture
def admin_page(site, key, console):
    page = console(site)
    sign_in(page, site.settings.admin_key)
    return page
