"""While a new config is rolled out, a waiting job's model may be known only to other replicas."""

from stoker_schemas.config import Settings
from stoker_schemas.errors import Code, Failure
from stoker_store.replicas import Replicas
from stoker_store.store import Store


class OtherReplicas:
    def __init__(self, store: Store, settings: Settings) -> None:
        self._queries = store.queries
        self._replicas = Replicas(store.database, settings, replica_id="")

    async def leave_if_they_have(self, tenant: str, model: str) -> None:
        """Raises a `Failure` that passes, so that the work is taken again, in time by one of them."""
        found = (await self._replicas.models(alive_since=await self._queries.now())).get(model)
        if found and tenant not in found.barred_tenants:
            raise Failure(Code.MODEL_UNAVAILABLE, f"Only other replicas have model {model!r}.")
