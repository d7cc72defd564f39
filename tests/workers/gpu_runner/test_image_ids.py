"""V2's penalty kernel marks each prompt token in a table as wide as the vocabulary, and checks no bound."""

from types import SimpleNamespace

import pytest

from stoker_schemas.facts import ModelLimits
from stoker_schemas.generation import GenerationInput

pytestmark = pytest.mark.slow

VOCABULARY = 100


@pytest.mark.parametrize(("image_id", "in_vllm"), [(VOCABULARY - 1, True), (VOCABULARY, False)])
def test_image_ids_beyond_the_vocabulary_stay_out_of_vllms_penalties(image_id, in_vllm):
    from stoker_workers.text.decoding import Decoding
    from stoker_workers.text.model import Prompt, TextModel
    from stoker_workers.text.rules.rows import rules_of

    model = TextModel(None, SimpleNamespace(eos=[0]), ModelLimits(vocab_size=VOCABULARY), has_rules=True)
    prompt = Prompt([1, image_id, 2], least=0, most=4, images={"type": "multimodal"})
    decoding = Decoding(model, GenerationInput(prompt="a", repetition_penalty=1.5), prompt, None, [])
    params = decoding.params("request", index=0, replay=[], in_prompt=0)

    ours = rules_of(params)
    penalties = (params.repetition_penalty, ours.repetition_penalty if ours else 1.0)
    assert penalties == ((1.5, 1.0) if in_vllm else (1.0, 1.5))
