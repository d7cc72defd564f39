"""An outage of Postgres costs no worker its lease, and a stalled keeper still rescues."""

from datetime import UTC, datetime, timedelta

from stoker_api.keeper.grace import Grace

START = datetime(2030, 1, 1, tzinfo=UTC)
FAILURE = None


def cutoff_after(*contacts):
    """In seconds, like the contacts, with a lease of 6. None if no lapse counts yet."""
    grace = Grace(lease_seconds=6)
    for second in contacts:
        if second is FAILURE:
            grace.note_failure()
        else:
            grace.note_contact(START + timedelta(seconds=second))
    return (grace.cutoff - START).total_seconds() if grace.cutoff >= START else None


def test_a_keeper_that_has_just_reached_the_database_gives_workers_a_lease_to_report():
    assert cutoff_after(*range(6)) is None
    assert cutoff_after(*range(8)) == 7


def test_leases_that_lapsed_in_a_silence_count_only_a_lease_after_it():
    assert cutoff_after(*range(10), *range(60, 66)) == 9
    assert cutoff_after(*range(10), *range(60, 67)) == 66


def test_stall_after_stall_does_not_put_rescues_off_for_ever():
    assert cutoff_after(0, 8, 16, 24) == 16
    # A stall can time out the statement that is in flight.
    assert cutoff_after(0, FAILURE, 8, FAILURE, 16, FAILURE, 24) == 16


def test_a_postgres_that_is_up_only_for_moments_charges_nobody():
    assert cutoff_after(0, FAILURE, FAILURE, 8, FAILURE, FAILURE, 16) is None


def test_a_clock_that_is_set_back_starts_the_wait_again():
    assert cutoff_after(*range(100, 110), 50) is None
    assert cutoff_after(*range(100, 110), *range(50, 57)) == 56
