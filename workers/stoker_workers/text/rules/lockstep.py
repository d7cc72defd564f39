"""Tells the rules what they need to know on the host, so that no step has to read it from the device.

A watermark needs a request's last token, and healing or a processor its exact length. Model runner V2 keeps the first
on the device, and under speculation the second too. Such a request runs in lockstep: it takes no drafts, and sits
out any step that is scheduled before its last token has come back. Other requests go on at full speed.
"""

from typing import Any, NamedTuple

from vllm.v1.core.sched.scheduler import Scheduler

from stoker_workers.text.rules.rows import Rules, rules_of


class Tail(NamedTuple):
    length: int
    token: int


tails: dict[str, Tail] = {}
"""For the step that this process is running, by `Rules.request_id`."""


def needs_lockstep(rules: Rules, speculates: bool) -> bool:
    return bool(rules.watermark_key or ((rules.processors or rules.healed) and speculates))


def _publish(latest: dict[str, Tail]) -> None:
    tails.clear()
    tails.update(latest)


class _Delivery:
    """vLLM shows a logits processor nothing of the scheduler's output, but pickles it whole for a worker that has a
    process of its own. Unpickling this publishes the tails there, just before the step."""

    def __init__(self, latest: dict[str, Tail]) -> None:
        self._latest = latest

    def __reduce__(self) -> tuple[Any, ...]:
        return _publish, (self._latest,)


class LockstepScheduler(Scheduler):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._in_lockstep: dict[Any, str] = {}
        """Each such request, with its `Rules.request_id`."""

    def add_request(self, request: Any) -> None:
        rules = rules_of(request.sampling_params) if self.use_v2_model_runner else None
        if rules and needs_lockstep(rules, speculates=bool(self.num_spec_tokens)):
            self._in_lockstep[request] = rules.request_id
        super().add_request(request)

    def schedule(self, *args: Any, **kwargs: Any) -> Any:
        if not self._in_lockstep:
            return super().schedule(*args, **kwargs)
        for request in list(self._in_lockstep):
            request.spec_token_ids = []
            if request.is_finished():
                del self._in_lockstep[request]
            elif request.num_output_placeholders:
                self.sit_out(request)
        batch = super().schedule(*args, **kwargs)
        latest = {
            name: Tail(request.num_tokens, request.all_token_ids[-1])
            for request, name in self._in_lockstep.items()
            if request.request_id in batch.num_scheduled_tokens
        }
        _publish(latest)
        batch.stoker_tails = _Delivery(latest)
        return batch

    def _handle_blocked_waiting_request(self, request: Any) -> bool:
        """vLLM counts only the adapters of this step, and would die once those that sit it out came back."""
        if self.lora_config and request.lora_request:
            in_use = {one.lora_request.lora_int_id for one in (*self.running, request) if one.lora_request}
            if len(in_use) > self.lora_config.max_loras:
                return False
        return bool(super()._handle_blocked_waiting_request(request))

    def sit_out(self, request: Any) -> None:
        """Leave a running request out of the step that is about to be scheduled."""
        coming_step = self.current_step + 1
        request.next_decode_eligible_step = max(request.next_decode_eligible_step, coming_step + 1)
