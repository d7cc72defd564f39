"""A `generation` job on vLLM: an engine request for each output."""

from collections.abc import AsyncGenerator
from dataclasses import dataclass, field

from stoker_schemas.codec import Json
from stoker_schemas.generation import GenerationInput
from stoker_workers.runner import Work
from stoker_workers.text.decoding import Decoding
from stoker_workers.text.grammars import Grammars
from stoker_workers.text.job import GenerationJob, Step
from stoker_workers.text.model import Prompt, TextModel
from stoker_workers.text.parsing import Parsers, Parsing
from stoker_workers.text.plugins import Plugins


@dataclass(frozen=True)
class Generator:
    """Runs a model's generation jobs."""

    grammars: Grammars
    parsers: Parsers
    plugins: Plugins
    guided: set[Work] = field(default_factory=set)
    """These may wait for each other while later jobs pass them, which is no sign that they hang."""

    async def run(self, model: TextModel, work: Work) -> Json | None:
        job_input = work.input
        assert isinstance(job_input, GenerationInput)
        prompt = await model.prompt(job_input, work)
        parsing = None
        if job_input.tools or (self.parsers.reasons and job_input.templated):
            parsing = Parsing(self.parsers, job_input, prompt.ids)
        structure = await self._structure(work, job_input, parsing)
        decoding = Decoding(model, job_input, prompt, structure, self.plugins.processors(job_input.extra))
        in_line = self.guided if prompt.negative else set()
        sampler = _Sampler(
            model, work, prompt, decoding, parsing, in_line, has_structure=bool(structure), sampled=job_input.sampled
        )
        job = GenerationJob(
            work,
            sampler,
            prompt=prompt,
            vocabulary=model.vocabulary,
            plugins=self.plugins,
            adapter=model.adapter,
            parsing=parsing,
            schemas=self.grammars.schemas,
        )
        in_line.add(work)
        try:
            return await job.run()
        finally:
            in_line.discard(work)

    async def _structure(self, work: Work, job_input: GenerationInput, parsing: Parsing | None) -> str | None:
        forms = {"tools": parsing.form} if parsing and parsing.form else {}
        if job_input.structured:
            answer = job_input.structured.as_format()
            # For some models the reasoning is part of the structure, since the engine cannot wait for its end.
            forms[f"structured.{job_input.structured.form}"] = (
                parsing.frame(answer) if parsing and parsing.frame else answer
            )
        if not forms:
            return None
        for option, form in forms.items():
            compiled = await self.grammars.checked(form, option, work.alive)
        if len(forms) > 1:
            either = {"type": "or", "elements": list(forms.values())}
            compiled = await self.grammars.checked(either, "structured", work.alive)
        return compiled.for_job(work)


@dataclass
class _Sampler:
    model: TextModel
    work: Work
    prompt: Prompt
    decoding: Decoding
    parsing: Parsing | None
    in_line: set[Work]
    has_structure: bool
    sampled: bool

    @property
    def cannot_resume(self) -> str | None:
        if self.decoding.reads_output and not self.model.has_rules:
            return "With speculative decoding, a job with these options cannot resume, so it started over."
        return None

    async def steps(
        self, index: int, earlier: list[int], logprobs: int | None, prompt_logprobs: int | None
    ) -> AsyncGenerator[Step, None]:
        model, request_id = self.model, f"{self.work.id}-{index}"
        # Model runner V2 keys each draw by its position, where V1 advances a generator.
        draws_by_position = model.engine.config.use_v2_model_runner and not model.engine.config.speculative_config
        replays = model.has_rules and (self.decoding.reads_output or (self.sampled and not draws_by_position))
        replay, extension = (earlier, []) if replays else ([], earlier)
        params = self.decoding.params(
            request_id=request_id,
            index=index,
            replay=replay,
            in_prompt=len(extension),
            logprobs=logprobs,
            prompt_logprobs=prompt_logprobs,
        )
        prompt, repeats = self.prompt.for_engine(self.work.tenant, extension), len(replay)
        options = self.parsing.for_engine if self.parsing else {"reasoning_ended": True}
        async with model.engine.request(
            request_id, prompt, params, lora_request=model.lora_request, **options
        ) as queue:
            while True:
                answer = queue.get_nowait() or await queue.get()
                for work in self.in_line:
                    work.alive()
                output = answer.outputs[0]
                skipped = min(repeats, len(output.token_ids))
                repeats -= skipped
                scores = output.logprobs and output.logprobs[skipped:]
                cached = answer.num_cached_tokens or 0
                drafts = (answer.kv_transfer_params or {}).get("drafts")
                tokens = output.token_ids[skipped:]
                yield Step(tokens, scores, answer.prompt_logprobs, output.finish_reason, cached, drafts)
