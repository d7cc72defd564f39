"""What the API says to beam options that cannot work."""

import pytest

from stoker import StokerError
from stoker_schemas.beam import BeamInput


@pytest.mark.parametrize(
    ("options", "field", "cause"),
    [
        ({"num_beams": 65}, "num_beams", "64"),
        ({"num_return_sequences": 5}, "num_return_sequences", "at most num_beams, 4 (got 5)"),
        ({"num_beam_groups": 3}, "num_beam_groups", "divide num_beams, 4 (got 3)"),
        ({"num_beam_groups": 2, "diversity_penalty": 0}, "diversity_penalty", "the same beams"),
        ({"diversity_penalty": 1.5}, "diversity_penalty", "no effect"),
        ({"stop_criteria": "late"}, "stop_criteria", "'early', 'heuristic' or 'never'"),
        ({"length_penalty": 1000}, "length_penalty", "10"),
        ({"top_p": 0}, "top_p", "greater than 0"),
        ({"suppress_tokens": [1000]}, "suppress_tokens", "vocabulary"),
        ({"temperature": 0.5}, "temperature", "Unknown field"),
        ({"logit_bias": {"1": 2}}, "logit_bias", "Unknown field"),
        ({"watermark": True}, "watermark", "Unknown field"),
    ],
)
def test_an_option_is_refused_by_name(client, options, field, cause):
    with pytest.raises(StokerError) as refusal:
        client.submit("beam", {"prompt": "Hello"} | options)
    assert f"input.{field}:" in str(refusal.value)
    assert cause in str(refusal.value)


def test_a_wider_search_costs_its_tenant_more():
    narrow, wide = (BeamInput(prompt="Hello", num_beams=width).cost(0) for width in (2, 16))
    assert wide == pytest.approx(8 * narrow, rel=0.01)
