"""Where the API may listen. `stoker up` asks too, and need not import the routes for it."""

import asyncio
import contextlib

from stoker_api.auth.local_only import is_loopback
from stoker_schemas.config import Settings
from stoker_schemas.config_loader import ConfigError
from stoker_store.keys import Keys
from stoker_store.postgres.database import Database
from stoker_store.store import required_url


def require_keys_beyond_loopback(settings: Settings, make_key: str = "make a key with `stoker keys create`") -> None:
    if not (is_loopback(settings.host) or settings.admin_key or asyncio.run(_keys_exist(settings))):
        raise ConfigError(
            f"The API has no keys, so it listens on loopback only (got host {settings.host!r}). "
            f"Set STOKER_ADMIN_KEY, or {make_key}."
        )


async def _keys_exist(settings: Settings) -> bool:
    async with contextlib.aclosing(Database(required_url(settings, "database_url"))) as database:
        return bool(await Keys(database).all())
