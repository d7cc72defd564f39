"""The runner for models with task `text` whose checkpoint is an encoder-decoder."""

import asyncio
from functools import cached_property

from stoker_schemas.beam import BeamInput
from stoker_schemas.codec import Json
from stoker_schemas.errors import Code, Failure, refused_option
from stoker_schemas.facts import ModelFacts, ModelLimits
from stoker_schemas.generation import GenerationInput
from stoker_schemas.text import TextInput
from stoker_workers import weights
from stoker_workers.engine.drafts import DRAFT_OPTIONS
from stoker_workers.engine.memory import release
from stoker_workers.runner import Runner, Work
from stoker_workers.seq2seq import beams, defaults, loading
from stoker_workers.seq2seq.batch import Batch
from stoker_workers.seq2seq.generation import Sampler, rules_for
from stoker_workers.seq2seq.scheduler import Scheduler
from stoker_workers.seq2seq.settings import read_settings
from stoker_workers.seq2seq.vocabulary import Seq2SeqVocabulary
from stoker_workers.text.detokenizer import ending_tokens
from stoker_workers.text.job import GenerationJob
from stoker_workers.text.model import Prompt
from stoker_workers.text.plugins import NO_PLUGINS, Plugins
from stoker_workers.text.vocabulary import as_ids, check_known

_NOT_HERE = "This is an encoder-decoder model, and Stoker does that only for models that run on vLLM."
_UNSUPPORTED = ("structured", "tools", "prompt_logprobs", "guidance_scale", "pruning_ratio", *DRAFT_OPTIONS)
_MAX_LOGPROBS = 20


class Seq2SeqRunner(Runner):
    async def prefetch_weights(self) -> None:
        await asyncio.to_thread(lambda: self._weights)

    async def load(self) -> ModelFacts:
        self._settings, self._plugins = read_settings(self.setup.config), Plugins(self.setup.config)
        batch, cache_tokens = await asyncio.to_thread(self._start)
        self._scheduler = Scheduler(batch, self._settings.max_num_seqs, cache_tokens)
        tokenizer = self._vocabulary.stored() if self._vocabulary.reads_source else None
        return ModelFacts(revision=self._weights.revision, limits=self._limits, tokenizer=tokenizer)

    async def run(self, work: Work) -> Json | None:
        if not isinstance(work.input, TextInput):
            raise Failure(Code.UNSUPPORTED, f"kind: {_NOT_HERE}", "kind")
        work.input.check(self._limits)
        job_input = defaults.with_defaults(work.input, self._checkpoint)
        prompt = await self._prompt(job_input, work)
        if isinstance(job_input, GenerationInput):
            sampler = self._sampler(job_input, prompt, work)
            parts: Json = {"prompt": prompt, "vocabulary": self._vocabulary, "plugins": self._plugins, "adapter": None}
            return await GenerationJob(work, sampler, **parts).run()
        assert isinstance(job_input, BeamInput)
        await beams.search(
            self._scheduler,
            work,
            job_input,
            prompt,
            vocabulary=self._vocabulary,
            vocab_size=self._vocab_size,
            renormalizes=bool(self._checkpoint.renormalize_logits),
        )
        return None

    def check(self) -> dict[str, float]:
        return self._scheduler.check()

    async def close(self) -> None:
        await self._scheduler.close()
        del self._scheduler
        await asyncio.to_thread(release)

    @cached_property
    def _weights(self) -> weights.Weights:
        return weights.fetch(self.setup.config, self.setup.say)

    def _start(self) -> tuple[Batch, int]:
        folder, settings = self._weights.folder, self._settings
        self.setup.say("loading the weights")
        model = loading.load_model(folder, settings, self.setup.memory_gib)
        self._checkpoint, self._context = model.generation_config, loading.context_of(model, settings)
        self._vocabulary = Seq2SeqVocabulary(folder, as_ids(self._checkpoint.eos_token_id))
        self._vocab_size: int = model.get_output_embeddings().out_features
        self._source_vocab_size: int = model.get_input_embeddings().num_embeddings
        self._limits = ModelLimits(
            context_length=self._context,
            vocab_size=self._vocab_size,
            max_logprobs=_MAX_LOGPROBS,
            chat_template=False,
            adapters=[],
            max_images=0,
            encoder_decoder=True,
            dtype=str(model.dtype),
            device=model.device.type,
            unsupported=dict.fromkeys(_UNSUPPORTED, _NOT_HERE) | ({} if self._plugins else {"extra": NO_PLUGINS}),
            unsupported_kinds={"inspect": _NOT_HERE},
        )
        self.setup.say("warming up")
        cache_tokens = max(1, settings.kv_cache_memory_bytes // loading.token_bytes(model))
        return loading.checked_batch(model, self._context), cache_tokens

    async def _prompt(self, job_input: TextInput, work: Work) -> Prompt:
        source, checkpoint = await self._vocabulary.source_ids(job_input, work), self._checkpoint
        check_known(source, self._source_vocab_size, job_input.source)
        job_input.check_length(len(source), self._limits)
        ids = as_ids(checkpoint.decoder_start_token_id) or [checkpoint.bos_token_id]
        if job_input.decoder_prompt:
            text = await self._vocabulary.token_ids(job_input.decoder_prompt, False, work)
            ids = [*ids, *as_ids(job_input.forced_bos_token_id), *text]
            # It has its place before the text, and so needs no rule.
            job_input.forced_bos_token_id = None
            check_known(ids, self._vocab_size, "decoder_prompt")
            if len(ids) >= self._context:
                reason = f"The model's context is {self._context} tokens, and this has {len(ids)}."
                raise refused_option("decoder_prompt", reason, Code.CONTEXT_EXCEEDED)
        whole = job_input.model_copy(update={"truncate": None})
        return Prompt(ids, *defaults.new_token_range(whole, checkpoint, len(ids), self._context), source=source)

    def _sampler(self, job_input: GenerationInput, prompt: Prompt, work: Work) -> Sampler:
        vocabulary, endings = self._vocabulary, list(ending_tokens(job_input, self._vocabulary))
        rules = rules_for(job_input) | {
            "way_out": [*endings, *vocabulary.eos, 0][0],
            "bad_sequences": vocabulary.bad_sequences(job_input, self._vocab_size),
            "processors": self._plugins.processors(job_input.extra),
        }
        if job_input.watermark:
            rules["watermark_key"] = self.setup.config.watermark_key
        if not job_input.penalize_newline:
            rules["unpenalized"] = vocabulary.newline
        return Sampler(self._scheduler, work, job_input, prompt, endings, rules)
