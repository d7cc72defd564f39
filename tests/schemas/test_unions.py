"""A field that takes several forms is refused under its own name, for the form that was given."""

import pytest

from stoker_schemas.errors import Failure, validated
from stoker_schemas.generation import GenerationInput
from stoker_schemas.openai import CompletionRequest
from stoker_schemas.whisper import WhisperInput

SOUND = {"file_id": "file_1"}


def saying(content):
    return {"messages": [{"role": "user", "content": content}]}


@pytest.mark.parametrize(
    ("model", "given", "message"),
    [
        (WhisperInput, SOUND | {"temperature": "warm"}, "temperature: Input should be a valid number"),
        (WhisperInput, SOUND | {"temperature": [0, 9]}, "temperature.1: Input should be less than"),
        (WhisperInput, SOUND | {"hotwords": ["a", 3]}, "hotwords.1: Input should be a valid string"),
        (GenerationInput, saying(3), "messages.0.content: Input should be a valid string"),
        (GenerationInput, saying([{"type": "text"}]), "messages.0.content.0.text: A part of type text has text"),
        (GenerationInput, saying([{"{reason}": 1}]), "messages.0.content.0.{reason}: Unknown field."),
        (GenerationInput, saying("a") | {"tool_choice": "any"}, "tool_choice: Input should be 'auto'"),
        (GenerationInput, saying("a") | {"tool_choice": {}}, "tool_choice.function: Field required."),
        (CompletionRequest, {"prompt": 3}, "prompt: Input should be a valid string"),
        (CompletionRequest, {"prompt": []}, "prompt: "),
    ],
)
def test_the_error_names_the_field(model, given, message):
    with pytest.raises(Failure) as refused:
        validated(model, given)
    assert refused.value.message.startswith(message)
    assert refused.value.param == message.partition(":")[0]
