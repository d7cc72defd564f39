"""Clusters that last for one group of tests. An idle one still takes processor time, and an engine takes gigabytes."""

import contextlib

import pytest

_stack = contextlib.ExitStack()
_started = {}


def for_this_group(name, start):
    """Enters the context manager that `start` makes, once for each group. For a fixture with module scope."""
    if name not in _started:
        _started[name] = _stack.enter_context(start())
    return _started[name]


@pytest.hookimpl(wrapper=True)
def pytest_runtest_teardown(item, nextitem):
    # Only xdist runs a group's tests one after another. Without it, one group is the whole run.
    in_groups = hasattr(item.config, "workerinput")
    try:
        return (yield)
    finally:
        if in_groups and nextitem and _group_of(nextitem) != _group_of(item):
            stop_clusters()


def _group_of(item):
    return item.get_closest_marker("xdist_group").args


def stop_clusters():
    _started.clear()
    _stack.close()
