"""OpenAI's image routes, through its SDK."""

import base64
import io
import time

import httpx
import numpy as np
import openai
import pytest
from PIL import Image

from tests.support.clients import openai_client, through_a_batch
from tests.support.waiting import until
from tests.workers.image.drawing import patch, saved, scene

pytestmark = pytest.mark.model

QUICK = {"model": "sd", "prompt": "a lighthouse", "extra_body": {"seed": 5, "num_inference_steps": 2}}


def decoded(image):
    return Image.open(io.BytesIO(base64.b64decode(image.b64_json)))


def test_generations_equal_the_native_job(studio, client):
    made = openai_client(studio).images.generate(n=2, size="96x64", **QUICK)
    job = client.run(
        "image", {"prompt": "a lighthouse", "seed": 6, "num_inference_steps": 2, "width": 96, "height": 64}
    )
    assert np.array_equal(decoded(made.data[1]), Image.open(io.BytesIO(client.download(job.result.images[0]))))
    assert httpx.get(made.data[0].url).content == base64.b64decode(made.data[0].b64_json)
    [only] = openai_client(studio).images.generate(response_format="b64_json", output_format="webp", **QUICK).data
    assert (only.url, decoded(only).format) == (None, "WEBP")


def test_an_edit_repaints_where_the_mask_is_transparent(studio):
    sdk, hole = openai_client(studio), np.asarray(patch().convert("L")) > 127
    mask = Image.new("RGBA", scene().size, "white")
    mask.putalpha(Image.fromarray(~hole).convert("L"))
    [made] = sdk.images.edit(image=("a.png", saved(scene())), mask=("m.png", saved(mask)), **QUICK).data
    changed = (np.asarray(decoded(made)) != np.asarray(scene())).any(-1)
    assert (changed[hole].mean() > 0.9, changed[~hole].any()) == (True, False)
    assert decoded(sdk.images.edit(image=[("a.png", saved(scene()))], **QUICK).data[0]).size == scene().size


def test_a_refused_edit_names_its_field_and_leaves_no_file(studio):
    sdk, before = openai_client(studio), studio.sql("SELECT count(*) FROM files")
    for options, param in [({"size": "65x64"}, "size"), ({"n": 0}, "n"), ({"style": "vivid"}, "style")]:
        with pytest.raises(openai.BadRequestError) as refused:
            sdk.images.edit(image=("a.png", saved(scene())), prompt="a", extra_body=options)
        assert refused.value.param == param
    until(lambda: studio.sql("SELECT count(*) FROM files") == before)


def test_a_batch_line(client):
    body = {"prompt": "a", "num_inference_steps": 2, "response_format": "url"}
    [image] = through_a_batch(client, "/v1/images/generations", body)["data"]
    assert httpx.get(image["url"]).content == client.download(image["file_id"])
    assert int(httpx.URL(image["url"]).params["expires"]) > time.time() + 7 * 86_400 - 60
