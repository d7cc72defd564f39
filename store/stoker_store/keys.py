"""API keys. Only a hash of each is stored."""

import hashlib
import secrets
from datetime import datetime
from typing import NamedTuple

from sqlalchemy import func, insert, select, update

from stoker_schemas.access import Role
from stoker_store.postgres.database import Database
from stoker_store.postgres.tables import api_keys


class KeyRow(NamedTuple):
    id: str
    hash: str
    tenant: str
    role: str
    created_at: datetime | None = None
    revoked_at: datetime | None = None


def key_hash(key: str) -> str:
    # A key is 192 random bits, so there is nothing for a slow hash to protect.
    return hashlib.sha256(key.encode(errors="replace")).hexdigest()


class Keys:
    def __init__(self, database: Database) -> None:
        self._fetch = database.fetch

    async def create(self, tenant: str, role: Role = Role.TENANT) -> str:
        """The key starts with its id, so that whoever holds it can tell which one to revoke."""
        key_id = f"stk_{secrets.token_hex(4)}"
        key = f"{key_id}_{secrets.token_hex(24)}"
        await self._fetch(insert(api_keys).values(id=key_id, hash=key_hash(key), tenant=tenant, role=role.value))
        return key

    async def all(self) -> list[KeyRow]:
        query = select(*api_keys.c[KeyRow._fields]).order_by(api_keys.c.created_at)
        return [KeyRow(*row) for row in await self._fetch(query)]

    async def revoke(self, id_or_key: str) -> bool:
        """The row stays, so that revoking the last key does not open the API to all."""
        which = (api_keys.c.id == id_or_key) | (api_keys.c.hash == key_hash(id_or_key))
        when = func.coalesce(api_keys.c.revoked_at, func.now())
        return bool(await self._fetch(update(api_keys).where(which).values(revoked_at=when).returning(api_keys.c.id)))
