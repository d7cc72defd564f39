"""A deployment goes back to a backup, while Redis still has all that happened after it."""

import pytest

from stoker_cli.backup.archive import read_archive
from stoker_cli.backup.create import create_backup
from stoker_cli.backup.restore import restore_backup
from stoker_cli.stack.folder import DataFolder
from tests.support.cluster import kill
from tests.support.events import check_stream
from tests.support.scripted import script
from tests.support.waiting import until

pytestmark = pytest.mark.slow


def test_after_a_restore_clients_get_the_new_run_and_keys_still_work(deploy, servers, tmp_path):
    old, no_stack, saved = deploy(), DataFolder(tmp_path / "none"), tmp_path / "saved.zip"
    old.start_api()
    key, gate = old.new_key("lab"), tmp_path / "go"
    gate.touch()
    with old.client_with(key) as client:
        job = client.submit("generation", script(8, signed=True, then="pause", at=4, until=str(gate)))
        create_backup(old.settings, no_stack, saved, replace=False, allow_missing=False)
        old.start_worker()
        undone = client.wait(job).text
    for part in (*old.workers, *old.apis):
        kill(part)

    gate.unlink()
    new = deploy(database_url=servers.new_database("template0"), redis_prefix=old.settings.redis_prefix)
    with read_archive(saved) as archive:
        restore_backup(new.settings, no_stack, archive, replace=False)
    assert new.redis.keys(f"*{job.id}*")
    with new.start().client_with(key) as client:
        shown = until(lambda: client.get(job).text)
        assert len(shown.split()) <= 4, f"That is the run that was undone: {undone}"
        events = client.stream(job)
        first = next(events)
        gate.touch()
        streamed = check_stream([first, *events])
        assert (streamed.text, len(streamed.text.split())) == (client.get(job).text, 8)
