"""What Stoker adds to vLLM's worker on any hardware. This is imported in the engine's process."""

from typing import Any

from vllm.v1.worker.gpu_worker import Worker

from stoker_workers.engine import drafts, processor_loading, visual_pruning


class Additions(Worker):
    _confidence: drafts.Confidence | None = None

    def init_device(self) -> None:
        processor_loading.install()
        super().init_device()

    def load_model(self, *args: Any, **kwargs: Any) -> None:
        super().load_model(*args, **kwargs)
        if hasattr(model := self.get_model(), "embed_multimodal"):
            visual_pruning.install(model)
        if drafts.reports_confidence(self.vllm_config) and hasattr(self.model_runner, "drafter"):
            self._confidence = drafts.Confidence(self.model_runner)

    def execute_model(self, scheduler_output: Any) -> Any:
        if looked_up := getattr(scheduler_output, "stoker_drafts", None):
            drafts.write_drafts(self.model_runner, looked_up)
        return super().execute_model(scheduler_output)

    def take_draft_token_ids(self) -> Any:
        taken = super().take_draft_token_ids()
        if taken and self._confidence:
            self._confidence.shorten(taken)
        return taken
