"""Tries each structure on the server before a job uses it. llama.cpp would ignore a grammar that it cannot compile."""

import asyncio

from stoker_schemas.codec import Json, well_formed
from stoker_schemas.errors import Code, refused_option
from stoker_schemas.structured import Structured
from stoker_workers.gguf import gbnf
from stoker_workers.gguf.server import LlamaServer, Refused
from stoker_workers.gguf.slots import Slots
from stoker_workers.json_schema.compiled import Compiled, Recent, in_most_detail
from stoker_workers.json_schema.forms import Detail
from stoker_workers.json_schema.process import SchemaProcess

_MARK = "~"


class Structures:
    def __init__(self, server: LlamaServer, slots: Slots, schemas: SchemaProcess) -> None:
        self._server, self._slots, self._schemas = server, slots, schemas
        self._compiled = Recent()

    async def grammar_of(self, structured: Structured) -> Compiled:
        """Raises `Failure`."""
        option = f"structured.{structured.form}"

        async def attempt(detail: Detail) -> str:
            try:
                return await self._compile(structured, detail)
            except (ValueError, Refused) as error:
                reason = error.reason if isinstance(error, Refused) else str(error)
                raise refused_option(option, reason, Code.UNSUPPORTED) from None

        async def compiled() -> Compiled:
            if structured.json_schema is None:
                return Compiled(await attempt("all"))
            return await in_most_detail(attempt, option)

        return await self._compiled.get(structured.model_dump(), compiled)

    async def _compile(self, structured: Structured, detail: Detail) -> str:
        if structured.json_schema is not None:
            grammar = await self._schemas.grammar(structured.json_schema, structured.compact, detail)
            written = await asyncio.to_thread(gbnf.from_rules, grammar)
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
        rules = await asyncio.to_thread(gbnf.numbered, written)
        # Only a grammar that compiles can force a token that the model is steered away from.
        trial = {"grammar": f'root ::= "{_MARK}" "\\x01" r0\n{rules}\n', "logit_bias": [[_MARK, -100]]}
        if (await self._one_token(trial))["content"] != _MARK:
            causes = "a syntax error, a rule that is not defined, left recursion, or a repetition of 2,000 or more"
            raise ValueError(f"llama.cpp cannot compile it. The usual causes are {causes}.")
        return f"root ::= r0\n{rules}\n"

    async def _one_token(self, options: Json) -> Json:
        async with self._slots.take(self, [0], 1) as slot:
            return await self._server.complete(slot | options | {"n_predict": 1, "temperature": 0})
