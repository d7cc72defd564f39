"""Addresses that stand in for file ids, and the prefixes that an operator allows."""

import re
from typing import Annotated
from urllib.parse import unquote, urlsplit

from pydantic import Field

FileRef = Annotated[str, Field(min_length=1, max_length=4000, pattern=r"^[^\x00-\x1f\x7f]+$")]
"""A file's id, or an address."""
# The slash ends the host, or the prefix would also match a longer name.
Prefix = Annotated[str, Field(pattern=r"^(https?|s3)://[^/\\@\s?#]+/[^\\\s?#]*$")]


def is_address(value: str) -> bool:
    return value.startswith(("https://", "http://", "s3://"))


def is_within(address: str, prefixes: list[str]) -> bool:
    if not address.startswith(tuple(prefixes)):
        return False
    # A server may decode a path twice, or take a backslash or a semicolon for the end of a segment.
    path = unquote(unquote(urlsplit(address).path))
    return ".." not in re.split(r"[/\\;]", path)
