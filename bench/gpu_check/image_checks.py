"""An image job, at the model's own size and number of steps."""

import io

import numpy as np
from PIL import Image

from bench.gpu_check.service import result_of

_OPTIONS = {"prompt": "A lighthouse at dusk, oil on canvas", "seed": 1}


def run(results, client, model):
    results.check("Image", "Previews, and two pictures that differ and are not blank", _two_pictures, client)


def heavy_jobs(results, client, model):
    return [("image", _OPTIONS)]


def _two_pictures(client):
    job = client.submit("image", _OPTIONS | {"num_images_per_prompt": 2})
    previews = sum("preview" in event.data for event in client.stream(job))
    first, second = (Image.open(io.BytesIO(client.download(image))) for image in result_of(client, job).images)
    # An overflow in half precision gives a picture of one colour.
    blank = sum(np.asarray(picture.convert("L")).std() < 1 for picture in (first, second))
    differ = first.tobytes() != second.tobytes()
    figure = f"{previews} previews; 2 {'different' if differ else 'equal'} pictures of {first.width}x{first.height}"
    return f"{figure}, {blank} blank", previews and differ and not blank
