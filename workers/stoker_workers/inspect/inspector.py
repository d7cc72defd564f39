"""One model's `inspect` jobs. They take turns on its side model."""

import asyncio
import contextlib
import tempfile
import threading
from collections.abc import Callable, Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file

from stoker_schemas.codec import Json
from stoker_schemas.errors import Code, Failure, refused_option
from stoker_schemas.facts import ModelLimits
from stoker_schemas.inspect import NOT_ENABLED, InspectInput
from stoker_workers.engine.memory import release_cached
from stoker_workers.engine.side_model import SideModel
from stoker_workers.inspect.analysis import Findings, analyse
from stoker_workers.inspect.layers import Layers
from stoker_workers.runner import Setup, Work
from stoker_workers.text.adapters import Adapter
from stoker_workers.text.images import pictures_in
from stoker_workers.text.vocabulary import Vocabulary, check_known, rendered, repaired


class _Stopped(Exception):
    pass


class Inspector(SideModel):
    when_full = "The worker's memory for inspection is full. Shorten the text, or ask for fewer tensors."

    def __init__(self, setup: Setup, folder: Path, vocabulary: Vocabulary, limits: ModelLimits) -> None:
        dtype = getattr(torch, str(limits.dtype).removeprefix("torch."))
        super().__init__(folder, dtype, str(limits.device), setup.memory_gib)
        self._config, self._vocabulary, self._limits = setup.config, vocabulary, limits
        self._trusted = {"trust_remote_code": self._config.engine.get("trust_remote_code", False)}
        self._waiting: set[Work] = set()

    async def load(self) -> None:
        """So that a model which cannot be inspected says so at its start."""
        await self.run(lambda: Layers(self.model))

    async def inspect(self, work: Work, adapter: Adapter | None) -> Json:
        job_input = work.input
        assert isinstance(job_input, InspectInput)
        if not self._config.inspect:
            raise Failure(Code.UNSUPPORTED, f"kind: {NOT_ENABLED}", "kind")
        job_input.check(self._limits)
        inputs = await self._inputs(job_input, work)
        ids: list[int] = inputs["input_ids"][0].tolist()
        job_input.check_length(len(ids), self._limits)
        findings = await self._analysed(job_input, inputs, adapter, work)
        result = {
            "tokens": await asyncio.to_thread(self._tokens, ids, findings, bool(job_input.lens)),
            "layers": findings.layers,
            "shapes": {name: list(tensor.shape) for name, tensor in findings.tensors.items()},
            "usage": {"prompt_tokens": len(ids), "output_tokens": 0},
        }
        if not findings.tensors:
            return result
        with tempfile.TemporaryDirectory(prefix="stoker-") as folder:
            path = Path(folder, "tensors.safetensors")
            await asyncio.to_thread(save_file, findings.tensors, path)
            return result | {"tensors": {"file_id": await work.save(path, path.name, "application/octet-stream")}}

    def _load(self) -> Any:
        from transformers import AutoModelForCausalLM, AutoModelForImageTextToText

        kind = AutoModelForImageTextToText if self._limits.max_images else AutoModelForCausalLM
        return kind.from_pretrained(self._folder, dtype=self._dtype, **self._trusted)

    @cached_property
    def _processor(self) -> Any:
        from transformers import AutoProcessor

        return AutoProcessor.from_pretrained(self._folder, **self._trusted)

    async def _inputs(self, job_input: InspectInput, work: Work) -> dict[str, Any]:
        if not (job_input.images() and self._vocabulary.template):
            ids = await self._vocabulary.prompt_ids(job_input, work)
            check_known(ids, self._limits.vocab_size, job_input.source)
            return {"input_ids": torch.tensor([ids])}
        texts = repaired([await rendered(self._vocabulary.template, job_input, work)], work)
        pictures = await pictures_in(job_input.images(), work)
        options = self._config.engine.get("mm_processor_kwargs", {}) | {"add_special_tokens": False}
        try:
            return dict(
                await self.run(lambda: self._processor(text=texts, images=pictures, return_tensors="pt", **options))
            )
        except ValueError as error:
            raise refused_option("messages", f"The model cannot take these images: {error}") from error

    async def _analysed(
        self, job_input: InspectInput, inputs: dict[str, Any], adapter: Adapter | None, work: Work
    ) -> Findings:
        loop, over = asyncio.get_running_loop(), threading.Event()

        def report(done: int, total: int) -> None:
            for other in self._waiting:
                other.alive()
            if not over.is_set():
                work.report({"progress": {"done": done, "total": total, "unit": "layers"}})

        def step() -> Findings:
            def on_layer(layer: int) -> None:
                if over.is_set():
                    raise _Stopped
                loop.call_soon_threadsafe(report, layer + 1, layers.shape.num_hidden_layers)

            layers, on_device = Layers(self.model), {name: self._placed(value) for name, value in inputs.items()}
            with self._adapted(adapter):
                return analyse(layers, job_input, on_device, self._config.max_tensor_bytes, on_layer)

        self._waiting.add(work)
        try:
            return await self.run(step)
        finally:
            over.set()
            self._waiting.discard(work)

    def _placed(self, value: torch.Tensor) -> torch.Tensor:
        return value.to(self.device, self._dtype if value.is_floating_point() else None)

    @contextlib.contextmanager
    def _adapted(self, adapter: Adapter | None) -> Iterator[None]:
        if adapter:
            self.model.load_adapter(adapter.request.lora_path, adapter_name="job")
            self.model.set_adapter("job")
        try:
            yield
        finally:
            if adapter:
                self.model.delete_adapter("job")
            release_cached()

    def _tokens(self, ids: list[int], findings: Findings, with_lens: bool) -> list[Json]:
        vocabulary, tokens = self._vocabulary, []
        spell: Callable[[int], str] = vocabulary.speller()
        scores = zip(ids, [None, *findings.logprobs], [None, *findings.confidences], findings.guesses, strict=True)
        for token, logprob, confidence, guesses in scores:
            entry = {"id": token, "text": spell(token), "logprob": logprob, "confidence": confidence}
            entry["special"] = token in vocabulary.special
            if with_lens:
                entry["lens"] = [
                    [{"id": one, "text": vocabulary.text_of(one), "logprob": round(score, 5)} for one, score in layer]
                    for layer in guesses
                ]
            tokens.append(entry)
        return tokens
