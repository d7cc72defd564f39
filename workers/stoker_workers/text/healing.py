"""Token healing: the last word is taken off the prompt, and the model writes it again, free to end it differently."""

import asyncio
from bisect import bisect_left
from functools import cached_property
from itertools import takewhile
from typing import NamedTuple

from stoker_workers.text.vocabulary import BaseVocabulary

_LONGEST_WORD = 8
_CONTEXT_TOKENS = 4
_BROKEN = "\ufffd"


class Healing(NamedTuple):
    tokens: list[int]
    """Those that were taken off."""
    characters: int
    """The length of their text, which the output leaves out."""
    choices: list[list[int]]
    """For each of them: itself, and every token that holds all of the text from there on.

    Any shorter token would fit too, but a common one such as " a" would then win, and lead to no word.
    """


NO_HEALING = Healing([], 0, [])


class Healer:
    def __init__(self, vocabulary: BaseVocabulary, vocab_size: int) -> None:
        self._vocabulary, self._vocab_size = vocabulary, vocab_size
        self._lock = asyncio.Lock()

    async def heal(self, prompt: list[int], most: int) -> Healing:
        """`most` is the job's limit of new tokens, within which the word has to be written again."""
        tokens = self._last_word(prompt[1:][-min(most, _LONGEST_WORD) :])
        async with self._lock:
            # The first job waits for the index.
            choices = await asyncio.to_thread(lambda: [self._choices(tokens[at:]) for at in range(len(tokens))])
        context, decode = prompt[: len(prompt) - len(tokens)][-_CONTEXT_TOKENS:], self._vocabulary.backend.decode
        return Healing(tokens, len(decode(context + tokens)) - len(decode(context)), choices)

    def _last_word(self, ending: list[int]) -> list[int]:
        word: list[int] = []
        for token in reversed(ending):
            text = self._vocabulary.text_of(token)
            if token in self._vocabulary.special or not text or _BROKEN in text:
                break
            word.insert(0, token)
            if text[0].isspace():
                break
        return word

    def _choices(self, tokens: list[int]) -> list[int]:
        text = "".join(map(self._vocabulary.text_of, tokens))
        following = self._by_text[bisect_left(self._by_text, (text,)) :]
        return list({tokens[0], *(token for _, token in takewhile(lambda one: one[0].startswith(text), following))})

    @cached_property
    def _by_text(self) -> list[tuple[str, int]]:
        size = min(self._vocab_size, self._vocabulary.backend.get_vocab_size())
        ordinary = set(range(size)) - self._vocabulary.special
        return sorted((self._vocabulary.text_of(token), token) for token in ordinary)
