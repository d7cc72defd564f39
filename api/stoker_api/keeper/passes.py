"""Starts every pass, each at its own interval."""

from stoker_api.auth.signed_urls import UrlSigner
from stoker_api.keeper.expiry import Expiry
from stoker_api.keeper.preemption import Preemption
from stoker_api.keeper.rescue import Rescue
from stoker_api.keeper.retention import Retention
from stoker_api.keeper.tickets import TicketTopUp
from stoker_api.keeper.unservable import UnservableJobs
from stoker_api.keeper.webhooks import Webhooks
from stoker_schemas.config import Settings
from stoker_store.runtime.loops import Tasks, every
from stoker_store.store import Store


def start_passes(store: Store, settings: Settings, signer: UrlSigner, tasks: Tasks) -> None:
    tick = settings.tick_seconds
    tasks.start(every(tick / 2, Rescue(store, settings).run))
    tasks.start(every(tick / 4, Preemption(store, settings).run))
    tasks.start(every(tick, Expiry(store).run))
    tasks.start(every(tick, TicketTopUp(store, settings).run))
    tasks.start(every(tick, UnservableJobs(store, settings).run))
    tasks.start(every(5 * tick, Retention(store).run))
    tasks.start(every(60, store.fleet.forget_dead_workers))
    tasks.start(every(tick, Webhooks(store.deliveries, settings, signer, tasks).deliver_due))
