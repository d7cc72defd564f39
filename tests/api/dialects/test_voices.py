"""Which voice a job gets for one of OpenAI's names."""

import pytest

from tests.support.cluster import scripted_model
from tests.support.waiting import until


@pytest.mark.slow
def test_an_openai_name_means_the_default_voice_unless_that_model_has_a_voice_of_the_name(deploy):
    voices = {"has": ["first", "alloy"], "lacks": ["first"]}
    models = {name: scripted_model(task="speech", engine={"voices": own}) for name, own in voices.items()}
    cluster = deploy(models=models).start(workers=models)
    until(lambda: all(model.limits for model in cluster.client.models()))
    for model in models:
        cluster.http.post("/v1/audio/speech", json={"model": model, "voice": "alloy", "input": "Hello."})
    assert {job.model: job.input.get("voice") for job in cluster.client.jobs()} == {"has": "alloy", "lacks": None}
