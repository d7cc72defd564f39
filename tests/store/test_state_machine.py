"""Any order of transitions, stale writes included, keeps the promises. The only model is what was seen before."""

import asyncio
from datetime import UTC, datetime, timedelta

import psycopg
import pytest
from hypothesis import HealthCheck, seed
from hypothesis import settings as hypothesis_settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule, run_state_machine_as_test

from stoker_schemas.config import Settings
from stoker_schemas.errors import Code, Failure
from stoker_store.jobs.rows import new_id
from stoker_store.jobs.transitions import NewJob, Partial, Reason
from stoker_store.redis.entries import seq_of
from stoker_store.store import Store

MAX_LOSSES = MAX_CRASHES = 2
ERROR = Failure(Code.RUNNER_FAILED, "on purpose")
picks = st.integers(0, 1000)


class Jobs(RuleBasedStateMachine):
    def __init__(self, store, run, connection):
        super().__init__()
        self.store, self.do, self.run, self.connection = store, store.transitions, run, connection
        connection.execute("DELETE FROM jobs; DELETE FROM turns")
        self.rows, self.keys = {}, {}
        self.grants = []
        """Every hold on a job that anybody was ever given."""

    def pick(self, index):
        """A grant, with a result that names it, and whether it still holds."""
        grant = self.grants[-1 - index % len(self.grants)].copy()
        grant.result, grant.result_seq = {"by": grant.epoch}, seq_of(grant.epoch, 5)
        now = self.rows.get(grant.id)
        return grant, now is not None and (now.status, now.epoch) == ("running", grant.epoch)

    def read(self, job_id):
        return self.run(self.store.queries.get([job_id]))[0]

    @rule(priority=st.integers(-1, 1), key=st.sampled_from([None, None, "a", "b"]))
    def submit(self, priority, key):
        job = NewJob(
            new_id("job"), "t", "generation", "m", "{}", ["generation"], priority=priority, idempotency_key=key
        )
        (row,) = self.run(self.do.submit([job]))
        assert (row is None) == (self.keys.get(key) in self.rows)
        if row:
            self.rows[row.id] = row
            self.keys |= {key: row.id} if key else {}

    @rule(count=st.integers(1, 3), suspects=st.integers(0, 1))
    def claim(self, count, suspects):
        waiting = [row for row in self.rows.values() if row.status == "queued" and not row.deadline_at]
        waiting.sort(key=lambda row: (-row.priority, row.created_at))
        barred = [row for row in waiting if row.suspect][suspects:]
        claimed = [claim.row for claim in self.run(self.do.claim("m", "w", "r", count, suspects))]
        assert [row.id for row in claimed] == [row.id for row in waiting if row not in barred][:count]
        self.grants += claimed

    @precondition(lambda self: self.grants)
    @rule(index=picks)
    def renew_and_checkpoint(self, index):
        grant, holds = self.pick(index)
        expected = (
            {(grant.id, grant.epoch): (self.rows[grant.id].cancel_requested and Reason.CANCELLED) or None}
            if holds
            else {}
        )
        assert self.run(self.do.renew([(grant.id, grant.epoch)])) == expected
        assert self.run(self.do.checkpoint([Partial.of(grant)])) == [holds]
        assert holds or self.read(grant.id) == self.rows.get(grant.id)

    @precondition(lambda self: self.grants)
    @rule(index=st.integers(0, 3) | picks, reason=st.sampled_from(Reason))
    def settle(self, index, reason):
        grant, holds = self.pick(index)
        (row,) = self.run(self.do.settle([Partial.of(grant, reason, ERROR)]))
        if not holds:
            assert row is None
            assert self.read(grant.id) == self.rows.get(grant.id)
            return
        before = self.rows[grant.id]
        assert (row.result, row.attempts[-1]["reason"]) == (grant.result, reason)
        if reason in ("drained", "suspected", "preempted") and not (before.cancel_requested or before.deadline_at):
            assert row.status == "queued"
        assert row.ended or not before.cancel_requested

    @rule()
    def let_every_lease_lapse(self):
        revoked = self.run(self.do.revoke(datetime.now(UTC) + timedelta(hours=1), 100))
        assert {row.id for row in revoked} == {row.id for row in self.rows.values() if row.status == "running"}
        self.grants += revoked

    @rule()
    def rescue_too_early(self):
        assert self.run(self.do.revoke(datetime.now(UTC) - timedelta(hours=1), 100)) == []

    @precondition(lambda self: self.rows)
    @rule(index=picks, action=st.sampled_from(["cancel", "delete", "pass_deadline"]))
    def meddle(self, index, action):
        row = list(self.rows.values())[index % len(self.rows)]
        if action == "cancel":
            self.run(self.do.cancel([row.id]))
            assert self.read(row.id).status == ("cancelled" if row.status == "queued" else row.status)
        elif action == "delete":
            assert self.run(self.do.delete(row.id)) == row.ended
            self.rows = {key: other for key, other in self.rows.items() if key != row.id or not row.ended}
        elif not row.ended:
            self.connection.execute("UPDATE jobs SET deadline_at = now() WHERE id = %s", [row.id])

    @rule()
    def expire(self):
        due = {row.id for row in self.rows.values() if row.status == "queued" and row.deadline_at}
        assert {row.id for row in self.run(self.do.expire(100))} == due

    @invariant()
    def promises_hold(self):
        for before, row in zip(self.rows.copy().values(), self.run(self.store.queries.get([*self.rows])), strict=True):
            assert row is not None, "a job was lost"
            assert row == before or not before.ended, "an ended job changed"
            assert row.epoch >= before.epoch + (row.status != before.status)
            reasons = [attempt["reason"] for attempt in row.attempts]
            assert reasons.count(None) == (row.status == "running")
            assert reasons.count("succeeded") == (row.status == "succeeded")
            assert row.ended or (reasons.count("lost") < MAX_LOSSES and reasons.count("crashed") < MAX_CRASHES)
            self.rows[row.id] = row

    def teardown(self):
        """From any state, a keeper and one healthy worker end every job."""
        lapsed = self.run(self.do.revoke(datetime.now(UTC) + timedelta(hours=1), 100))
        self.run(self.do.settle([Partial.of(row, Reason.LOST, ERROR) for row in lapsed]))
        self.run(self.do.expire(100))
        while claims := self.run(self.do.claim("m", "w", "r", 100)):
            self.run(self.do.settle([Partial.of(claim.row, Reason.FAILED, ERROR) for claim in claims]))
        assert all(row.ended for row in self.run(self.store.queries.get([*self.rows])))


@pytest.mark.slow
def test_transitions_keep_the_promises(servers):
    settings = Settings(**servers.settings(max_losses=MAX_LOSSES, max_crashes=MAX_CRASHES))
    with asyncio.Runner() as runner, psycopg.connect(settings.database_url, autocommit=True) as connection:
        store = Store(settings)
        budget = hypothesis_settings(
            max_examples=100, stateful_step_count=50, deadline=None, database=None, suppress_health_check=HealthCheck
        )
        run_state_machine_as_test(seed(1)(lambda: Jobs(store, runner.run, connection)), settings=budget)
        runner.run(store.close())
