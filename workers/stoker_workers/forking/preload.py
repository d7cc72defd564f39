"""What a warm process is given."""

from collections.abc import Mapping
from typing import NamedTuple


class Preload(NamedTuple):
    modules: tuple[str, ...]
    """In the order of their import."""
    variables: Mapping[str, str] = {}
    """Those that must be set by then. They are defaults: a variable that is already set wins."""
