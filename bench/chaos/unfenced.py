"""`stoker`, with workers that never learn of a lost job and statements that take any epoch's write."""

from sqlalchemy import text

from stoker_cli.__main__ import main
from stoker_store.jobs import transitions
from stoker_store.jobs.transitions import statements


async def _always_held(_, held):
    found = await _renew(_, held)
    return {lease: found.get(lease) for lease in held}


if __name__ == "__main__":
    statements.SETTLE = text(statements.SETTLE.text.replace(statements._FENCE, "true"))
    _renew, transitions.Transitions.renew = transitions.Transitions.renew, _always_held
    main()
