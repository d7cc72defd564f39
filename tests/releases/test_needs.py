"""The names that jobs leave out of their needs are exactly those that every released worker understands."""

from stoker_schemas import vocabulary
from stoker_schemas.implied_needs import IMPLIED_NEEDS

_NESTED_NAMES = """
import runpy, sys
from stoker_schemas.kinds import KINDS
Vocabulary = runpy.run_path(sys.argv[1])["Vocabulary"]
print(*(name for kind in KINDS.values() for name in Vocabulary(kind.name, kind.input).nested))
"""


def test_the_implied_needs_are_the_releases_nested_fields_and_values(release):
    assert set(release.python("-c", _NESTED_NAMES, vocabulary.__file__).split()) == IMPLIED_NEEDS
