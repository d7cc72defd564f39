"""Each tenant's catalog. To a tenant, the models that it may not use do not exist."""

from stoker_api.models.catalog import Catalog
from stoker_api.models.fleet_view import FleetView
from stoker_schemas.config import Settings
from stoker_store.fleet import Fleet


class TenantCatalogs:
    def __init__(self, settings: Settings, fleet_view: FleetView, fleet: Fleet) -> None:
        self._settings = settings
        self._fleet_view = fleet_view
        self._fleet = fleet
        # Tenants with the same models share a catalog, and so its tokenizers.
        self._by_models: dict[tuple[str, ...], Catalog] = {}
        self._version = fleet_view.config.version

    def of(self, tenant: str | None) -> Catalog:
        """With no tenant, that of all models."""
        if self._version != self._fleet_view.config.version:
            self._by_models, self._version = {}, self._fleet_view.config.version
        names = tuple(self._settings.models if tenant is None else self._settings.models_of(tenant))
        if names not in self._by_models:
            models = {name: self._settings.models[name] for name in names}
            settings = self._settings.model_copy(update={"models": models})
            self._by_models[names] = Catalog(settings, self._fleet_view, self._fleet)
        return self._by_models[names]
