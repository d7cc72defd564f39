"""Makes an `inspect` job's scores, guesses and tensors. Everything here blocks."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from stoker_schemas.errors import Code, refused_option
from stoker_schemas.inspect import MAX_GUESSES, InspectInput
from stoker_workers.inspect.layers import Layers, Recording

_FLOAT_BYTES = 4
_LEAST_LOGPROB = -9999.0


class Findings(NamedTuple):
    layers: list[int]
    logprobs: list[float]
    """For each token but the first, like `confidences`."""
    confidences: list[float]
    guesses: list[list[list[tuple[int, float]]]]
    """For each token and layer, ids with their log-probabilities."""
    tensors: dict[str, Tensor]


def analyse(
    model: Layers, job_input: InspectInput, inputs: dict[str, Any], most_bytes: int, on_layer: Callable[[int], None]
) -> Findings:
    """`on_layer` is told each layer that is done, and the last one again while the scores are worked out."""
    ids, layers = inputs["input_ids"][0], _chosen_layers(model, job_input)
    _check_size(model.shape, job_input, len(ids), len(layers), most_bytes)
    hidden = layers if job_input.hidden_states or job_input.lens else []
    recording = model.record(inputs, hidden, layers if job_input.attention else [], on_layer)
    last_layer = model.shape.num_hidden_layers - 1

    tensors = _tensors(recording, job_input, layers, last_layer)
    logprobs: list[float] = []
    confidences: list[float] = []
    whole = []
    for logits in model.logits(recording.last):
        on_layer(last_layer)
        scores = logits.log_softmax(1).clamp_(min=_LEAST_LOGPROB)
        # A vision model's image tokens may lie outside what it can write.
        following = ids[len(logprobs) + 1 :][: len(scores), None].clamp(max=scores.shape[1] - 1)
        logprobs += scores.gather(1, following)[:, 0].tolist()
        confidences += (1 + (scores.exp() * scores).sum(1) / math.log(scores.shape[1])).tolist()
        if job_input.logits:
            whole.append(logits.cpu())
    if whole:
        tensors["logits"] = torch.cat(whole)

    guesses: list[list[list[tuple[int, float]]]] = [[] for _ in ids]
    if job_input.lens:
        states = torch.cat([model.normed(recording.hidden_states[layer]) for layer in layers])
        row = 0
        for logits in model.logits(states):
            on_layer(last_layer)
            best = logits.log_softmax(1).clamp_(min=_LEAST_LOGPROB).topk(min(job_input.guesses, logits.shape[1]))
            for tokens, scores in zip(best.indices.tolist(), best.values.tolist(), strict=True):
                guesses[row % len(ids)].append(list(zip(tokens, scores, strict=True)))
                row += 1
    return Findings(layers, logprobs, confidences[:-1], guesses, tensors)


def _chosen_layers(model: Layers, job_input: InspectInput) -> list[int]:
    count = model.shape.num_hidden_layers
    for layer in job_input.layers or ():
        if not -count <= layer < count:
            raise refused_option("layers", f"The model has layers 0 to {count - 1} (got {layer}).")
    layers = list(dict.fromkeys(layer % count for layer in job_input.layers or range(count)))
    if job_input.attention and (lacking := [layer for layer in layers if not model.attention_of(layer)]):
        raise refused_option("attention", f"Layer {lacking[0]} has none. Choose others with layers.", Code.UNSUPPORTED)
    return layers


def _check_size(shape: Any, job_input: InspectInput, tokens: int, layers: int, most_bytes: int) -> None:
    numbers = {
        "attention": layers * shape.num_attention_heads * tokens**2,
        "hidden_states": (layers + 1) * tokens * shape.hidden_size,
        "logits": tokens * shape.vocab_size,
    }
    sizes = {name: count * _FLOAT_BYTES for name, count in numbers.items() if getattr(job_input, name)}
    advice = "Shorten the text, or choose fewer layers."
    if (total := sum(sizes.values())) > most_bytes:
        reason = f"The tensors would take {total:,} bytes, and this model allows {most_bytes:,} (max_tensor_bytes)."
        raise refused_option(max(sizes, key=sizes.__getitem__), f"{reason} {advice}")
    if (count := tokens * layers * job_input.guesses) > MAX_GUESSES:
        raise refused_option("lens", f"That makes {count:,} guesses, and a result holds {MAX_GUESSES:,}. {advice}")


def _tensors(recording: Recording, job_input: InspectInput, layers: list[int], last_layer: int) -> dict[str, Tensor]:
    tensors = {}
    if job_input.attention:
        tensors["attention"] = torch.stack([recording.attention.pop(layer) for layer in layers]).float()
    if job_input.hidden_states:
        # As in transformers, the last layer's have been through the final norm.
        states = recording.hidden_states | {last_layer: recording.last}
        tensors["hidden_states"] = torch.stack([recording.embeddings, *(states[layer] for layer in layers)]).float()
    return tensors
