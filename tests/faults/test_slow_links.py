"""A large job over a slow link to Postgres costs it no attempt, and holds up no other tenant."""

import pytest

from tests.support.faults import Cable, reasons
from tests.support.scripted import expected_text, script
from tests.support.waiting import until

pytestmark = pytest.mark.slow


def test_a_12_mb_input_crosses_a_2_mb_link_while_another_tenants_jobs_run(deploy):
    cluster = deploy(admin_key="the-first-admin-key").start(workers=[])
    cable = Cable(cluster.settings.database_url)
    cluster.start_worker(database_url=cable.url)
    cable.limit(2_000_000)
    other = cluster.client_with(cluster.new_key("other"))

    large = cluster.client.submit("generation", script(padding="x" * 12_000_000))
    until(lambda: cable.from_server.carried > 1_000_000)
    assert other.run("generation", script()).text == expected_text(3)
    assert cable.from_server.carried < 12_000_000

    ended = cluster.client.wait(large)
    assert (reasons(ended), ended.text) == (["succeeded"], expected_text(3))
    assert cable.from_server.carried < 2 * 12_000_000
    cable.close()
