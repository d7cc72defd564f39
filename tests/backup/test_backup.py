"""`stoker backup` and `stoker restore`, with real servers."""

import asyncio
import contextlib
import json
import subprocess
import zipfile

import httpx
import psycopg
import pytest
from alembic import command
from sqlalchemy import NullPool, create_engine

from stoker_cli.backup import create
from stoker_cli.backup.archive import DATABASE, MANIFEST, read_archive
from stoker_cli.backup.restore import restore_backup
from stoker_cli.stack.folder import DataFolder
from stoker_migrations import alembic_config
from stoker_schemas.config import Settings
from stoker_schemas.config_loader import ConfigError
from stoker_store.files.records import Files
from stoker_store.postgres.database import Database, driver_url
from stoker_store.postgres.tables import SCHEMA_REVISION
from tests.support.cluster import STOKER
from tests.support.scripted import RUNNER, expected_text, script
from tests.support.up import Up
from tests.support.waiting import until

pytestmark = pytest.mark.slow

CONFIG = f"""
lease_seconds = 3
checkpoint_seconds = 0.1
[models.chat]
source = "scripted"
runner = "{RUNNER}"
slots = 1
drain_seconds = 0
"""


def sql(settings, statement):
    with psycopg.connect(settings.database_url, autocommit=True) as connection:
        return connection.execute(statement).fetchall()


def with_files(settings, use):
    async def run():
        async with contextlib.aclosing(Database(settings.database_url)) as database:
            return await use(Files(database, settings))

    return asyncio.run(run())


async def upload(files):
    return (await files.publish(await files.write("lab", b"the bytes of a file"), "a", "text/plain", "user_data")).id


def back_up(settings, path, replace=False, allow_missing=False):
    folder = DataFolder(path.parent / "no-stack")
    return create.create_backup(settings, folder, path, replace=replace, allow_missing=allow_missing)


def restore(settings, path, folder=None, replace=False):
    with read_archive(path) as archive:
        return restore_backup(settings, DataFolder(folder or path.parent / "no-stack"), archive, replace=replace)


def rewritten(path, target, changes):
    with zipfile.ZipFile(path) as old, zipfile.ZipFile(target, "w") as new:
        for name in old.namelist():
            if (content := changes.get(name, old.read(name))) is not None:
                new.writestr(name, content)
    return target


@pytest.fixture
def source(servers, tmp_path):
    return Settings(**servers.settings(files_url=str(tmp_path / "source")))


@pytest.fixture
def empty(servers, tmp_path):
    return Settings(database_url=servers.new_database("template0"), files_url=str(tmp_path / "target"))


@pytest.fixture(scope="module")
def archive(servers, tmp_path_factory):
    folder = tmp_path_factory.mktemp("backup")
    settings = Settings(**servers.settings(files_url=str(folder / "files")))
    with_files(settings, upload)
    back_up(settings, folder / "one.zip")
    return folder / "one.zip"


@pytest.mark.timeout(400)
def test_a_running_stack_moves_to_an_empty_folder_and_its_work_goes_on(tmp_path):
    def stoker(up, *words):
        done = subprocess.run([*STOKER, *words, "--data", up.data], capture_output=True, text=True, **up.options)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    for name in ("old", "new"):
        (tmp_path / name).mkdir()
    old, new, saved, gate = (
        Up(tmp_path / "old", CONFIG),
        Up(tmp_path / "new", CONFIG),
        tmp_path / "a.zip",
        tmp_path / "go",
    )
    with old.running(200) as client:
        url = client.run("generation", script(then="save")).result.images[0]["url"]
        file = client.upload(b"kept")
        running = client.submit("generation", script(20, then="pause", at=10, until=str(gate)))
        queued = client.submit("generation", script(4))
        until(lambda: client.get(running).text == expected_text(10), 60)
        assert "3 jobs and 2 files" in stoker(old, "backup", saved)
        with pytest.raises(ConfigError, match="in use by another `stoker up`"):
            restore(Settings(), saved, old.data, replace=True)
    assert saved.stat().st_mode & 0o777 == 0o600
    gate.touch()
    assert "Restored 3 jobs and 2 files" in stoker(new, "restore", saved)
    with new.running(200) as client:
        assert [client.wait(job).text for job in (running, queued)] == [expected_text(20), expected_text(4)]
        assert client.download(file) == b"kept"
        assert httpx.get(url.replace(f":{old.port}/", f":{new.port}/")).content == b"output"


@pytest.mark.timeout(400)
def test_a_restore_replaces_data_only_when_told_and_only_once_it_has_worked(archive, tmp_path):
    data, local = tmp_path / "data", Settings()
    assert restore(local, archive, data) is None
    (mark := data / "files" / "mark").touch()
    before = sorted(data.iterdir())
    with pytest.raises(ConfigError, match="has data"):
        restore(local, archive, data)
    with pytest.raises(ConfigError, match="pg_restore"):
        restore(local, rewritten(archive, tmp_path / "bad.zip", {DATABASE: b"not a dump"}), data, replace=True)
    assert (sorted(data.iterdir()), mark.exists()) == (before, True)

    moved_to = restore(local, archive, data, replace=True)
    assert ((moved_to / "files" / "mark").exists(), mark.exists()) == (True, False)
    # What was moved aside is a stopped stack's folder.
    manifest = create.create_backup(local, DataFolder(moved_to), tmp_path / "b.zip", replace=False, allow_missing=False)
    assert manifest.files == 1


def test_the_next_start_finishes_a_swap_that_was_cut_off(tmp_path):
    for path in ("files/new", "postgres/old", "restore.ready/postgres/new"):
        (tmp_path / path).mkdir(parents=True)
    with DataFolder(tmp_path).claimed():
        assert {path.parent.name for path in tmp_path.glob("*/new")} == {"files", "postgres"}
        assert len(list(tmp_path.glob("replaced-*/postgres/old"))) == 1


def test_files_that_come_and_go_during_a_backup_are_as_its_database_has_them(source, empty, tmp_path, monkeypatch):
    earlier, add_database = with_files(source, upload), create._add_database

    def add_database_and_change_files(*arguments):
        added = add_database(*arguments)
        with_files(source, lambda files: files.delete(earlier))
        with_files(source, lambda files: files.sweep(10))
        with_files(source, upload)
        return added

    monkeypatch.setattr(create, "_add_database", add_database_and_change_files)
    back_up(source, tmp_path / "a.zip")
    assert with_files(source, lambda files: files.sweep(10)) == 1
    restore(empty, tmp_path / "a.zip")
    assert sql(empty, "SELECT live_id FROM files") == [(earlier,)]
    assert [path.name for path in (tmp_path / "target").rglob("file_*")] == [earlier]
    with pytest.raises(ConfigError, match="not empty"):
        restore(empty, tmp_path / "a.zip", replace=True)


def test_an_older_backup_is_migrated_and_keeps_its_keys(servers, empty, tmp_path):
    old = Settings(database_url=servers.new_database("template0"))
    with create_engine(driver_url(old.database_url), poolclass=NullPool).begin() as connection:
        command.upgrade(alembic_config(connection), "5")
    sql(old, "INSERT INTO api_keys (id, hash, tenant, role) VALUES ('key', 'hash', 'lab', 'tenant') RETURNING id")
    assert back_up(old, tmp_path / "a.zip").schema_revision == 5
    restore(empty, tmp_path / "a.zip")
    assert back_up(empty, tmp_path / "b.zip").schema_revision == SCHEMA_REVISION
    for table in ("api_keys", "secrets"):
        assert sql(empty, f"TABLE {table}") == sql(old, f"TABLE {table}") != []


def test_a_backup_that_fails_leaves_nothing_and_harms_no_earlier_one(source, tmp_path):
    lost = with_files(source, upload)
    next((tmp_path / "source").rglob(lost)).unlink()
    (path := tmp_path / "a.zip").write_text("earlier")
    with pytest.raises(ConfigError, match="--replace"):
        back_up(source, path)
    with pytest.raises(ConfigError, match=f"lost 1 of 1 files, such as {lost}"):
        back_up(source, path, replace=True)
    with pytest.raises(ConfigError, match="no database in"):
        back_up(Settings(), tmp_path / "b.zip")
    assert (path.read_text(), sorted(entry.name for entry in tmp_path.iterdir())) == ("earlier", ["a.zip", "source"])
    assert back_up(source, path, replace=True, allow_missing=True).missing_files == [lost]


def test_a_damaged_or_newer_archive_is_refused(archive, tmp_path):
    whole, path = archive.read_bytes(), tmp_path / "a.zip"
    with zipfile.ZipFile(archive) as members:
        manifest, file = json.loads(members.read(MANIFEST)), members.namelist()[1]

    def refusal():
        with pytest.raises(ConfigError) as raised:
            restore(Settings(), path, tmp_path / "data")
        return str(raised.value)

    assert "Cannot read" in refusal()
    for content in (b"", whole[:-100], whole.replace(b"the bytes of", b"the bites of")):
        path.write_bytes(content)
        assert "is damaged" in refusal()
    for changes in ({file: None}, {DATABASE: None}, {MANIFEST: b"{}"}):
        rewritten(archive, path, changes)
        assert "is damaged" in refusal()
    rewritten(archive, path, {MANIFEST: json.dumps(manifest | {"schema_revision": SCHEMA_REVISION + 1})})
    assert "Upgrade Stoker" in refusal()
    assert not (tmp_path / "data").exists()
