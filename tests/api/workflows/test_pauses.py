"""How long a workflow's follower waits between its reads."""

import itertools
from unittest.mock import AsyncMock, Mock

from stoker_api.workflows import service


async def test_slow_reads_lengthen_the_pause_but_one_that_stalls_does_not(monkeypatch):
    read_seconds = [0, 4, 0, 1, 1, 0]
    clock = itertools.chain.from_iterable((0, seconds) for seconds in read_seconds)
    monkeypatch.setattr(service, "time", Mock(monotonic=lambda: next(clock)))
    monkeypatch.setattr(service, "asyncio", Mock(sleep=AsyncMock()))
    states = [{"done": done, "finished_at": done == 5} for done in range(6)]
    workflows = AsyncMock(**{"to_json.side_effect": states})
    hub = Mock(**{"watch_tenant.return_value.closed": False})
    followed = service.WorkflowService(workflows, Mock(), hub, Mock()).states(Mock(), Mock())
    assert [state async for state in followed] == states
    assert [call.args[0] for call in service.asyncio.sleep.await_args_list] == [0.1, 0.1, 0.1, 0.1, 10]
