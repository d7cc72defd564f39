"""One pass of the model over one window, on vLLM."""

import itertools
from typing import Any

from vllm.inputs.engine import mm_input, tokens_input
from vllm.multimodal.inputs import MultiModalFieldConfig, MultiModalKwargsItems, PlaceholderRange

from stoker_schemas.errors import Code, Failure
from stoker_workers.engine.llm import Engine
from stoker_workers.engine.sampling import exact_params
from stoker_workers.whisper.passes import Pass, Written
from stoker_workers.whisper.processors import extra_args

# vLLM raises anything lower to this.
_LEAST_TEMPERATURE = 0.01


class Decoder:
    def __init__(self, engine: Engine, positions: int) -> None:
        self._engine, self._positions = engine, positions
        self._numbers = itertools.count()

    async def decode(self, asked: Pass, temperature: float, seed: int) -> Written:
        temperature = temperature and max(temperature, _LEAST_TEMPERATURE)
        params = exact_params(
            temperature=temperature,
            seed=seed % 2**63 if temperature else None,
            max_tokens=asked.most,
            stop_token_ids=[asked.rules.end],
            logprobs=0,
            extra_args=extra_args(asked.rules),
        )
        name, written = f"window-{next(self._numbers)}", Written([], [])
        async with self._engine.request(name, self._input(name, asked), params) as steps:
            while len(written.tokens) < asked.most and asked.rules.end not in written.tokens[-1:]:
                step = (steps.get_nowait() or await steps.get()).outputs[0]
                if step.finish_reason not in (None, "stop", "length"):
                    raise Failure(Code.RUNNER_FAILED, f"The engine ended a window early: {step.finish_reason}.")
                for token, scores in zip(step.token_ids, step.logprobs, strict=True):
                    written.tokens.append(token)
                    # The engine reports what the rules returned, divided by the temperature.
                    written.scores.append(scores[token].logprob * (temperature or 1))
                asked.on_step(written.tokens[0])
                asked.on_tokens(written.tokens)
        return written

    def _input(self, name: str, asked: Pass) -> dict[str, Any]:
        """Built here, since vLLM's renderer would redo the spectrogram and put a start token before the hints."""
        field = {"input_features": MultiModalFieldConfig.batched("audio")}
        audio = MultiModalKwargsItems.from_hf_inputs({"input_features": asked.features}, field)
        place = {"audio": [PlaceholderRange(offset=0, length=self._positions)]}
        return {
            "type": "enc_dec",
            "encoder_prompt": tokens_input([0] * self._positions),
            "decoder_prompt": mm_input(list(asked.prompt), audio, {"audio": [name]}, place),
        }
