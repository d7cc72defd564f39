"""Commands that save the service's data to an archive, and bring it back."""

import signal
from pathlib import Path
from typing import Annotated

import typer

from stoker_cli.app import App
from stoker_cli.settings import Config, server_settings
from stoker_cli.signals import stop_on_hangup
from stoker_cli.stack.folder import DataFolder
from stoker_cli.terminal import notes, plain

app = App()

Data = Annotated[Path, typer.Option(metavar="DIR", help="The data folder of `stoker up`.")]


@app.command(rich_help_panel="Serve")
def backup(
    archive: Annotated[Path, typer.Argument(help="The file to write, such as stoker.zip.")],
    data: Data = Path(".stoker"),
    config: Config = None,
    replace: Annotated[bool, typer.Option("--replace", help="Write over an archive that exists.")] = False,
    allow_missing: Annotated[
        bool, typer.Option("--allow-missing", help="Leave out files that the file store has lost.")
    ] = False,
) -> None:
    """Save the database and the files to one archive, whether the service runs or not."""
    folder = DataFolder(data)
    settings = server_settings(config, data if folder.has_running_stack() else None)
    from stoker_cli.backup.create import create_backup

    _clean_up_when_stopped()
    manifest = create_backup(settings, folder, archive, replace=replace, allow_missing=allow_missing)
    if manifest.missing_files:
        notes.print(f"Left out, since the file store has lost them: {', '.join(manifest.missing_files)}.")
    print(plain(f"Saved {manifest.contents} to {archive}."))


@app.command(rich_help_panel="Serve")
def restore(
    archive: Annotated[Path, typer.Argument(help="A file that `stoker backup` wrote.")],
    data: Data = Path(".stoker"),
    config: Config = None,
    replace: Annotated[bool, typer.Option("--replace", help="Move the folder's present data aside.")] = False,
    check: Annotated[bool, typer.Option("--check", help="Only check that the archive is whole.")] = False,
) -> None:
    """Bring back a backup, and migrate it if it is older. The service must be stopped."""
    settings = server_settings(config, None)
    from stoker_cli.backup.archive import read_archive
    from stoker_cli.backup.restore import restore_backup

    _clean_up_when_stopped()
    with read_archive(archive) as checked:
        contents = f"{checked.manifest.contents} of {checked.manifest.created_at:%Y-%m-%d %H:%M} UTC"
        if check:
            print(f"The archive is whole. It has {contents}.")
            return
        moved_to = restore_backup(settings, DataFolder(data), checked, replace=replace)
    print(f"Restored {contents}.")
    if moved_to:
        print(plain(f"The earlier data is in {moved_to}. Delete that folder when you no longer need it."))


def _clean_up_when_stopped() -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    stop_on_hangup()
