"""OpenAI's image generations and edits."""

import base64

from stoker_api.dialects.lookups import Lookups
from stoker_api.dialects.openai.base import OpenAiCall, created
from stoker_schemas.codec import Json
from stoker_schemas.openai import ImageRequest


class Images(OpenAiCall):
    names = {
        "num_images_per_prompt": "n",
        "width": "size",
        "height": "size",
        "format": "output_format",
        "image_id": "image",
        "mask_id": "mask",
    }

    def __init__(self, request: ImageRequest, image_id: str | None = None, mask_id: str | None = None) -> None:
        self._request = request
        options = {"prompt": request.prompt, "num_images_per_prompt": request.n, "format": request.output_format}
        options |= {"image_id": image_id, "mask_id": mask_id, "mask_by_alpha": bool(mask_id) or None}
        if request.size != "auto":
            options["width"], options["height"] = map(int, request.size.split("x"))
        self.requests = [self.job_for(request, "image", options)]

    async def answer(self, jobs: list[Json], lookups: Lookups) -> Json:
        images = jobs[0]["result"]["images"]
        wanted = self._request.response_format
        data = []
        for image in images:
            item = {"file_id": image["file_id"], "seed": image["seed"]}
            if wanted != "b64_json":
                item["url"] = image["url"]
            if wanted != "url":
                content = await lookups.file_content(image["file_id"])
                item["b64_json"] = base64.b64encode(content).decode()
            data.append(item)
        size = f"{images[0]['width']}x{images[0]['height']}"
        return {"created": created(jobs[0]), "data": data, "size": size, "output_format": self._request.output_format}
