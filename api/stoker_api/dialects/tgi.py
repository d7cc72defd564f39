"""Text Generation Inference's `generate`, whole or as a stream of tokens."""

from collections.abc import Iterable, Iterator
from statistics import fmean

from stoker_api.dialects.call import Call
from stoker_api.dialects.lookups import Lookups
from stoker_schemas.codec import Json, loads
from stoker_schemas.errors import refused
from stoker_schemas.tgi import TgiGrammar, TgiParameters, TgiRequest
from stoker_store.jobs.rows import JobRow

_REASONS = {"length": "length", "eos": "eos_token", "stop": "stop_sequence"}
_SAME_NAMES = {"frequency_penalty", "max_new_tokens", "repetition_penalty", "stop", "truncate", "watermark"}
# With the value at which each does nothing.
_WARPERS = {"temperature": 1, "top_k": 0, "top_p": 1, "typical_p": 1}
_TOKEN = ("id", "text", "logprob", "special")


class Generate(Call):
    prefix = "parameters."
    names = {
        "prompt": "inputs",
        "adapter": "parameters.adapter_id",
        "n": "parameters.best_of",
        "structured": "parameters.grammar",
        "logprobs": "parameters.top_n_tokens",
        "prompt_logprobs": "parameters.decoder_input_details",
    }

    def __init__(self, request: TgiRequest, model: str | None, stream: bool, in_list: bool = False) -> None:
        self.stream = stream
        self._in_list = in_list
        parameters = self._parameters = request.parameters
        self._opening = request.inputs if parameters.return_full_text else ""
        self._detailed = parameters.details or parameters.decoder_input_details
        self._sent = 0
        self._pending = ""
        warpers = {
            name: value
            for name, neutral in _WARPERS.items()
            if (value := getattr(parameters, name)) not in (None, neutral)
        }
        sampled = (
            parameters.do_sample or bool(warpers) or (parameters.best_of > 1 and parameters.temperature is not None)
        )
        if stream and parameters.best_of > 1:
            raise refused("parameters.best_of", "Cannot be streamed.")
        if stream and parameters.decoder_input_details:
            raise refused("parameters.decoder_input_details", "Cannot be streamed.")
        needs_logprobs = _what_needs_logprobs(parameters, stream)
        if needs_logprobs and not parameters.top_n_tokens:
            self.names = self.names | {"logprobs": needs_logprobs}
        options = parameters.model_dump(include=_SAME_NAMES) | warpers
        options |= {
            "prompt": request.inputs,
            "include_stop": True,
            "do_sample": sampled,
            "n": parameters.best_of,
            "seed": parameters.seed,
            "adapter": parameters.adapter_id,
            "structured": structure(parameters.grammar),
            "logprobs": parameters.top_n_tokens if needs_logprobs else None,
            "prompt_logprobs": 0 if parameters.decoder_input_details else None,
        }
        self.requests = [self.job("generation", options, model=model)]

    async def answer(self, jobs: list[Json], lookups: Lookups) -> Json | list[Json]:
        result = jobs[0]["result"]
        best, *others = sorted(enumerate(result["outputs"]), key=lambda item: -_mean_logprob(item[1]))
        answer: Json = {"generated_text": self._opening + best[1]["text"]}
        if self._detailed:
            answer["details"] = self._details(result, *best)
            if others:
                answer["details"]["best_of_sequences"] = [
                    {"generated_text": self._opening + output["text"]} | self._details(result, index, output)
                    for index, output in others
                ]
        return [answer] if self._in_list else answer

    def frames(self, nth: int, row: JobRow, delta: Json, result: Json) -> Iterable[Json]:
        tokens, output = delta.get("tokens", []), result["outputs"][0]
        self._pending += delta.get("text", "")
        for number, (token, piece) in enumerate(zip(tokens, _pieces(tokens, self._pending), strict=True), 1):
            self._sent += 1
            self._pending = self._pending[0 if token["special"] else len(piece) :]
            frame: Json = {"index": self._sent, "token": _token(token, piece), "generated_text": None, "details": None}
            if self._parameters.top_n_tokens:
                frame["top_tokens"] = [_token(other) for other in token["top"]]
            if number == len(tokens) and delta.get("finish_reason") in _REASONS:
                frame["generated_text"] = self._opening + output["text"]
                if self._detailed:
                    frame["details"] = _summary(result, 0, output) | {"input_length": result["usage"]["prompt_tokens"]}
            yield frame

    def _details(self, result: Json, index: int, output: Json) -> Json:
        tokens = output.get("tokens", [])
        details = _summary(result, index, output) | {
            "prefill": [{name: token[name] for name in _TOKEN[:3]} for token in result.get("prompt_tokens") or []],
            "tokens": list(map(_token, tokens, _pieces(tokens, output["text"]))),
        }
        if self._parameters.top_n_tokens:
            details["top_tokens"] = [[_token(other) for other in token["top"]] for token in tokens]
        return details


def structure(grammar: TgiGrammar | None, field: str = "parameters.grammar") -> Json | None:
    if grammar is None:
        return None
    if grammar.type == "regex":
        return {"regex": grammar.value}
    try:
        schema = loads(grammar.value) if isinstance(grammar.value, str) else grammar.value
    except (ValueError, RecursionError) as error:
        raise refused(f"{field}.value", f"Must be a JSON schema: {error}.") from None
    wrapped = grammar.type == "json_schema" and isinstance(schema, dict) and "schema" in schema
    return {"json_schema": schema["schema"] if wrapped else schema}


def _what_needs_logprobs(parameters: TgiParameters, stream: bool) -> str | None:
    """The field to name if the model has none."""
    fields = {
        "stream": stream,
        "parameters.details": parameters.details,
        "parameters.decoder_input_details": parameters.decoder_input_details,
        "parameters.best_of": parameters.best_of > 1,
    }
    return next((name for name, is_set in fields.items() if is_set), None)


def _pieces(tokens: list[Json], text: str) -> Iterator[str]:
    """Each token's share of the text. The last has what is left, since a stop string may end inside it."""
    last, start = max((index for index, token in enumerate(tokens) if not token["special"]), default=0), 0
    for index, token in enumerate(tokens):
        if token["special"]:
            yield token["text"]
        else:
            end = len(text) if index == last else start + len(token["text"])
            yield text[start:end]
            start = end


def _token(token: Json, text: str | None = None) -> Json:
    return {name: token[name] for name in _TOKEN} | ({} if text is None else {"text": text})


def _summary(result: Json, index: int, output: Json) -> Json:
    return {
        "finish_reason": _REASONS[output["finish_reason"]],
        "generated_tokens": len(output["token_ids"]),
        "seed": None if result.get("seed") is None else (result["seed"] + index) % 2**64,
    }


def _mean_logprob(output: Json) -> float:
    return fmean([token["logprob"] for token in output.get("tokens", [])] or [0])
