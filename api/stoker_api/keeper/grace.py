"""Decides whose silence counts. A worker cannot renew its lease while Postgres is away, and is not to blame."""

from collections import deque
from datetime import UTC, datetime, timedelta

# Only a lease that was forfeited ends before this.
_DISTANT_PAST = datetime(2000, 1, 1, tzinfo=UTC)


class Grace:
    """Follows the keeper's own writes, on the database's clock.

    While they succeed with no gap, a lease counts as soon as it lapses. A gap may have been an outage, or only a stall
    of this process. So a lease that had lapsed at one write counts a lease later, however many gaps come between.
    """

    def __init__(self, lease_seconds: float) -> None:
        self.cutoff = _DISTANT_PAST
        """Whoever's lease had lapsed by this time could have renewed it."""
        self._lease = timedelta(seconds=lease_seconds)
        self._contacts: deque[datetime] = deque()
        self._steady_since = _DISTANT_PAST
        self._just_failed = False

    def note_contact(self, now: datetime) -> None:
        self._just_failed = False
        if self._contacts and now < self._contacts[-1]:
            # The clock was set back, or another server has taken over.
            self._contacts.clear()
            self.cutoff = _DISTANT_PAST
        if not self._contacts or now - self._contacts[-1] > self._lease / 2:
            self._steady_since = now
        self._contacts.append(now)
        while self._contacts[0] <= now - self._lease:
            self.cutoff = max(self.cutoff, self._contacts.popleft())
        if self._steady_since <= now - self._lease:
            self.cutoff = now

    def note_failure(self) -> None:
        # One failure may be a dropped connection, or a timeout that a stall of this process caused.
        if self._just_failed:
            self._contacts.clear()
        self._just_failed = True
