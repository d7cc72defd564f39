"""The kinds of job that this release has."""

from functools import cache

from stoker_api.auth.dependencies import KeyHolder
from stoker_api.http.errors import documented
from stoker_api.routes.router import Router
from stoker_schemas.declarations import Kind
from stoker_schemas.fleet import Folding, KindInfo, KindList
from stoker_schemas.kinds import KINDS

router = Router(tags=["fleet"], responses=documented())


@router.get("/v1/kinds")
async def list_kinds(caller: KeyHolder) -> KindList:
    """Each kind's input, and how its progress events fold, for a client that follows jobs of any kind."""
    return _kinds()


@cache
def _kinds() -> KindList:
    return KindList(data=[_described(kind) for kind in KINDS.values()])


def _described(kind: Kind) -> KindInfo:
    return KindInfo(
        name=kind.name,
        task=kind.task,
        resumable=kind.resumable,
        units=list(kind.units),
        progress={
            key: Folding(rule=rule.name, into=rule.into or key, on_job=rule.on_job)
            for key, rule in kind.update.rules().items()
        },
        input_schema=kind.input.model_json_schema(),
        example=kind.example,
    )
