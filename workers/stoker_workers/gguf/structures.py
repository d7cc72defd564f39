"""Tries each structure on the server before a job uses it. llama.cpp would ignore a grammar that it cannot compile."""

import hashlib
from collections import OrderedDict

from stoker_schemas.codec import Json, dumps, well_formed
from stoker_schemas.errors import Code, refused_option
from stoker_schemas.structured import Structured
from stoker_workers.gguf import gbnf
from stoker_workers.gguf.server import LlamaServer, Refused
from stoker_workers.gguf.slots import Slots

_REMEMBERED = 256
_MARK = "~"


class Structures:
    def __init__(self, server: LlamaServer, slots: Slots) -> None:
        self._server, self._slots = server, slots
        self._compiled: OrderedDict[bytes, str] = OrderedDict()

    async def grammar_of(self, structured: Structured) -> str:
        """Raises `Failure`."""
        key = hashlib.sha256(dumps(structured.model_dump()).encode()).digest()
        if (grammar := self._compiled.get(key)) is None:
            try:
                grammar = self._compiled[key] = await self._compile(structured)
            except (ValueError, Refused) as error:
                reason = error.reason if isinstance(error, Refused) else str(error)
                raise refused_option(f"structured.{structured.form}", reason, Code.UNSUPPORTED) from None
            if len(self._compiled) > _REMEMBERED:
                self._compiled.popitem(last=False)
        return grammar

    async def _compile(self, structured: Structured) -> str:
        if structured.json_schema is not None:
            schema = gbnf.enforceable(structured.json_schema)
            written = (await self._one_token({"json_schema": schema}))["generation_settings"]["grammar"]
        elif structured.choice:
            written = gbnf.from_choice(structured.choice)
        elif structured.regex:
            written = gbnf.from_regex(structured.regex)
        elif structured.grammar:
            written = structured.grammar
        else:
            raise ValueError("A GGUF model takes a JSON schema, a regular expression, a grammar or a choice.")
        if well_formed(written) != written or "\0" in written:
            raise ValueError("Has lone surrogates or NUL, which no model can write.")
        rules = gbnf.numbered(written)
        # Only a grammar that compiles can force a token that the model is steered away from.
        trial = {"grammar": f'root ::= "{_MARK}" "\\x01" r0\n{rules}\n', "logit_bias": [[_MARK, -100]]}
        if (await self._one_token(trial))["content"] != _MARK:
            causes = "a syntax error, a rule that is not defined, left recursion, or a repetition of 2,000 or more"
            raise ValueError(f"llama.cpp cannot compile it. The usual causes are {causes}.")
        return f"root ::= r0\n{rules}\n"

    async def _one_token(self, options: Json) -> Json:
        async with self._slots.take(self, [0], 1) as slot:
            return await self._server.complete(slot | options | {"n_predict": 1, "temperature": 0})
