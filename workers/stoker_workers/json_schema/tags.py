"""Finds the values in an output that a structural tag holds to schemas, and checks each."""

import json
import re
from collections.abc import Iterable, Iterator

import regex  # type: ignore[import-untyped]

from stoker_schemas.codec import Json
from stoker_workers.json_schema.check import Checker

Readings = dict[int, str | None]
"""Each place that the text can have been read up to, with the first miss on the way there."""

_PARAMETERS = re.compile(r"(?:\s*<parameter=[^>]*>.*?</parameter>)*", re.DOTALL)
_BLANKS = re.compile(r"\s*")


def miss_in(form: Json, text: str) -> str | None:
    """Raises `ValueError` if the text does not have the form."""
    readings = _Reader(text).read(form, {0: None}, until="")
    if len(text) not in readings:
        raise ValueError("its JSON could not be found")
    return readings[len(text)]


class _Reader:
    def __init__(self, text: str) -> None:
        self._text = text

    def read(self, form: Json, starts: Readings, until: str) -> Readings:
        """Free text does not go past `until`, which closes the tag around it."""
        match form["type"]:
            case "const_string":
                return self._past(form["value"], starts)
            case "sequence":
                for element in form["elements"]:
                    starts = self.read(element, starts, until)
                return starts
            case "or":
                return _best(pair for one in form["elements"] for pair in self.read(one, starts, until).items())
            case "tag":
                inside = self.read(form["content"], self._past(form["begin"], starts), form["end"])
                return self._past(form["end"], inside)
            case "triggered_tags" | "tags_with_separator":
                return self._tags(form, starts)
            case "json_schema" | "qwen_xml_parameter":
                return _best(self._values(form, starts))
            case "any_text":
                return self._free_text(starts, [*form["excludes"], until])
            case "regex":
                return self._matches(form["pattern"], starts)
        # The engine has enforced this grammar, and what follows shows where it ended.
        return self._free_text(starts, [])

    def _matches(self, pattern: str, starts: Readings) -> Readings:
        try:
            compiled = regex.compile(pattern, regex.DOTALL)
        except regex.error:
            return self._free_text(starts, [])
        ends: list[tuple[int, str | None]] = []
        for start, miss in starts.items():
            for end in range(start, len(self._text) + 1):
                if not (found := compiled.fullmatch(self._text[start:end], partial=True)):
                    break
                if not found.partial:
                    ends.append((end, miss))
        return _best(ends)

    def _past(self, expected: str, starts: Readings) -> Readings:
        return {at + len(expected): miss for at, miss in starts.items() if self._text.startswith(expected, at)}

    def _free_text(self, starts: Readings, stops: list[str]) -> Readings:
        ends: Readings = {}
        for start in sorted(starts, key=lambda at: starts[at] is not None):
            for at in range(start, len(self._text) + 1):
                if at in ends:
                    break
                ends[at] = starts[start]
                if any(stop and self._text.startswith(stop, at) for stop in stops):
                    break
        return ends

    def _tags(self, form: Json, starts: Readings) -> Readings:
        ends: Readings = {}
        any_tag, separator = {"type": "or", "elements": form["tags"]}, ""
        while starts:
            starts = self._free_text(starts, form["triggers"]) if "triggers" in form else starts
            ends = _best([*ends.items(), *starts.items()])
            after = self.read(any_tag, self._past(separator, starts), until="")
            starts = {at: miss for at, miss in after.items() if at not in ends or (ends[at] and not miss)}
            separator = form.get("separator", "")
        return ends

    def _values(self, form: Json, starts: Readings) -> Iterator[tuple[int, str | None]]:
        checker, text = Checker(form["json_schema"]), self._text
        for start, earlier in starts.items():
            if form["type"] == "qwen_xml_parameter":
                end = _end_of(_PARAMETERS, text, start)
                miss = earlier or checker.miss_in_xml(text[start:end])
                yield from ((at, miss) for at in range(end, _end_of(_BLANKS, text, end) + 1))
                continue
            try:
                _, end = json.JSONDecoder().raw_decode(text, start)
            except ValueError:
                continue
            yield end, earlier or checker.miss_in_json(text[start:end])


def _end_of(pattern: re.Pattern[str], text: str, start: int) -> int:
    return found.end() if (found := pattern.match(text, start)) else start


def _best(readings: Iterable[tuple[int, str | None]]) -> Readings:
    """Of two readings up to one place, one without a miss."""
    best: Readings = {}
    for at, miss in readings:
        best[at] = best.get(at, miss) and miss
    return best
