"""Real engines of other shapes give the same answers: a cache with sliding windows, and async scheduling."""

import json
import os
import random

import pytest

from tests.support.cluster import ROOT, warm
from tests.workers.beam.tiny import VOCABULARY, oracle, save, tiny_model
from tests.workers.beam.toy import EOS

pytestmark = pytest.mark.model

TOKENS = 40
PROMPTS = {width: random.Random(width).choices(range(1, VOCABULARY), k=20 + width) for width in (2, 5, 12)}


@pytest.fixture(scope="module")
def models():
    return {"windows": tiny_model("mistral", sliding_window=24), "async": tiny_model()}


@pytest.fixture(scope="module")
def results(forks, models, tmp_path_factory):
    folder, cases = tmp_path_factory.mktemp("engines"), {}
    plan = {"vocab_size": VOCABULARY, "most": TOKENS, "suppress_tokens": [EOS]}
    searches = {width: (prompt, plan | {"num_beams": width}) for width, prompt in PROMPTS.items()}
    for name, model in models.items():
        engine = {"model": save(model, folder / name), "dtype": "float32", "max_model_len": 128}
        engine |= {"num_gpu_blocks_override": 40, "kv_cache_memory_bytes": 2**26}
        cases[name] = {"engine": engine, "overlap": name == "async", "searches": searches}
    (folder / "cases.json").write_text(json.dumps(cases))
    arguments = ["-m", "tests.workers.beam.engines", str(folder / "cases.json"), str(folder / "results.json")]
    assert warm(forks).fork(arguments, environment=os.environ | forks.variables, folder=ROOT).wait(600) == 0
    return json.loads((folder / "results.json").read_text())


@pytest.mark.parametrize(("name", "shares"), [("windows", False), ("async", True)])
def test_the_beams_equal_transformers(models, results, name, shares):
    assert results[name]["facts"] == {"shares": shares, "overlaps": name == "async", "leaked": 0}
    for width, prompt in PROMPTS.items():
        expected = oracle(models[name], prompt, num_beams=width, max_new_tokens=TOKENS, suppress_tokens=[EOS])
        assert [tuple(beam) for beam in results[name]["beams"][str(width)]] == expected, width
