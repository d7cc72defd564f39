"""What an answer may need beyond its jobs."""

from stoker_api.models.fleet_view import FleetView
from stoker_schemas.facts import ModelLimits
from stoker_store.files.blobs import Blobs


class Lookups:
    def __init__(self, blobs: Blobs, fleet_view: FleetView) -> None:
        self._blobs = blobs
        self._fleet_view = fleet_view

    async def file_content(self, file_id: str) -> bytes:
        return b"".join([chunk async for chunk in await self._blobs.read(file_id)])

    def model_limits(self, model: str) -> ModelLimits | None:
        known = self._fleet_view.models.get(model)
        return known.limits if known else None
