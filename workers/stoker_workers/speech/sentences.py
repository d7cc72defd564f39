"""Parts a text into the sentences that are spoken one at a time."""

import re
from collections.abc import Iterator

from icu4py.breakers import LineBreaker, SentenceBreaker

from stoker_schemas.codec import well_formed

LONGEST = 300
"""Characters. Voices were trained on sentences, and lose their way in far longer ones."""

_PARAGRAPH = re.compile(r"\n\s*\n|[\f\u2029]")
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\ufeff]")
# Unicode's rules end a sentence after a title, an initial or the number of a list's item.
_GOES_ON = re.compile(r"(?:\b(?:Dr|Prof|Mrs?|Ms|St|Mt|Sr|Jr|vs|Fig|[A-HJ-Z])|^\d{1,3})\.\s*$")
_CLAUSE_ENDS = tuple(",;:\u2014\u3001\uff0c\uff1b")


def sentences_of(text: str) -> list[str]:
    sentences: list[str] = []
    for paragraph in _PARAGRAPH.split(well_formed(text).replace("\r\n", "\n").replace("\r", "\n")):
        held = ""
        for piece in SentenceBreaker(" ".join(_CONTROL.sub(" ", paragraph).split()), "und"):
            held += piece
            if len(held) > LONGEST or not _GOES_ON.search(held):
                sentences += _within_the_limit(held)
                held = ""
        sentences += _within_the_limit(held)
    return sentences


def _within_the_limit(sentence: str) -> Iterator[str]:
    """A long one is parted after a clause if that leaves a third of the limit, and otherwise between words."""
    start = 0
    while len(sentence) - start > LONGEST:
        opening = sentence[start : start + LONGEST + 1]
        ends = [end for _, end in LineBreaker(opening, "und").segments() if end <= LONGEST]
        clauses = [end for end in ends if end > LONGEST // 3 and opening[:end].rstrip().endswith(_CLAUSE_ENDS)]
        cut = (clauses or ends or [LONGEST])[-1]
        yield opening[:cut].strip()
        start += cut
    if rest := sentence[start:].strip():
        yield rest
