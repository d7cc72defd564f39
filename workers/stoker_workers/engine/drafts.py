"""A request's own settings for speculative decoding, and what the model runner does for them."""

from typing import Any

from stoker_schemas.codec import Json

DRAFTS_ARG = "stoker_drafts"
DRAFT_OPTIONS = ("num_assistant_tokens", "assistant_confidence_threshold", "max_ngram_size")


def settings_of(params: Any) -> Json:
    """Those that a request's `SamplingParams` carry."""
    return dict(params.extra_args.get(DRAFTS_ARG, ())) if params and params.extra_args else {}


def write_drafts(runner: Any, drafts: dict[str, list[int]]) -> None:
    """Model runner V2 keeps its drafts on the device, and would not read those that the scheduler looked up."""
    import torch
    from vllm.utils.torch_utils import async_tensor_h2d

    for request_id, tokens in drafts.items():
        row = runner.req_states.draft_tokens[runner.req_states.req_id_to_index[request_id]]
        row[: len(tokens)] = async_tensor_h2d(tokens, device=runner.device, dtype=torch.int64)


class Confidence:
    """Notes how sure the draft model of model runner V1 is of each token, to end drafts where it was not."""

    def __init__(self, runner: Any) -> None:
        self._runner = runner
        self._thresholds: dict[str, float] = {}
        self._steps: list[Any] = []
        drafter = runner.drafter
        propose, compute_logits = drafter.propose, drafter.model.compute_logits

        def propose_anew(*args: Any, **kwargs: Any) -> Any:
            self._start()
            return propose(*args, **kwargs)

        def compute_and_note(*args: Any, **kwargs: Any) -> Any:
            logits = compute_logits(*args, **kwargs)
            if self._thresholds:
                self._steps.append(logits.float().softmax(-1).amax(-1))
            return logits

        drafter.propose, drafter.model.compute_logits = propose_anew, compute_and_note

    def shorten(self, drafts: Any) -> None:
        """As in transformers, the first doubtful token is the draft's last."""
        steps, self._steps = [step.tolist() for step in self._steps], []
        for row, request_id in enumerate(drafts.req_ids if steps else ()):
            threshold = self._thresholds.get(request_id, 0)
            doubtful = next((at for at, step in enumerate(steps) if step[row] < threshold), len(steps))
            del drafts.draft_token_ids[row][doubtful + 1 :]

    def _start(self) -> None:
        self._thresholds, self._steps = {}, []
        for request_id in self._runner.input_batch.req_ids:
            settings = settings_of(self._runner.requests[request_id].sampling_params)
            if threshold := settings.get("assistant_confidence_threshold"):
                self._thresholds[request_id] = threshold


def reports_confidence(config: Any) -> bool:
    """Whether an engine with this `VllmConfig` has a draft model whose drafts reach the scheduler before they run."""
    speculation = config.speculative_config
    if not speculation or config.use_v2_model_runner or config.scheduler_config.async_scheduling:
        return False
    one_by_one = not (speculation.parallel_drafting or speculation.use_local_argmax_reduction)
    return speculation.method in ("draft_model", "eagle", "eagle3") and one_by_one
