"""The changes of the config that were made at run time. They are one document, so moving an alias is one write."""

import secrets

from sqlalchemy import select, update

from stoker_schemas.changes import Changes
from stoker_schemas.codec import loads
from stoker_store.postgres.database import Database
from stoker_store.postgres.tables import config_changes


class ConfigChanges:
    def __init__(self, database: Database) -> None:
        self._fetch = database.fetch

    async def read(self) -> tuple[str, Changes]:
        """With their version."""
        (row,) = await self._fetch(select(config_changes.c.version, config_changes.c.document))
        return row.version, Changes.model_validate(loads(row.document))

    async def replace(self, version: str, document: str) -> bool:
        """False if they are no longer at that version."""
        unchanged = update(config_changes).where(config_changes.c.version == version)
        statement = unchanged.values(version=secrets.token_hex(8), document=document)
        return bool(await self._fetch(statement.returning(config_changes.c.version)))
