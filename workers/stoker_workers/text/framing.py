"""Generation jobs on models whose reasoning is part of any structure, because the engine cannot wait for its end."""

from stoker_schemas.generation import GenerationInput
from stoker_workers.runner import Work
from stoker_workers.text.generation import Generator
from stoker_workers.text.parsing import Parsing


class FramingGenerator(Generator):
    async def _structure(self, work: Work, job: GenerationInput, parsing: Parsing | None) -> str | None:
        if not (job.structured and parsing and parsing.frame):
            return await super()._structure(work, job, parsing)
        option, answer = f"structured.{job.structured.form}", parsing.frame(job.structured.as_format())
        tag = await self.grammars.checked(answer, option, work.alive)
        if not parsing.form:
            return tag
        await self.grammars.checked(parsing.form, "tools", work.alive)
        return await self.grammars.checked({"type": "or", "elements": [parsing.form, answer]}, "structured", work.alive)
