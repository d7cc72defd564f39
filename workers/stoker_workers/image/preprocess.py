"""Fits a job's picture and mask to a size that the model takes, and puts the result back. Everything here blocks."""

import math
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from PIL import Image

from stoker_schemas.errors import Code, refused_option
from stoker_schemas.image import MIN_SIDE, ImageInput, ImageLimits
from stoker_workers.pictures import open_mask, open_picture

Size = tuple[int, int]

_SAME_SHAPE = 0.03
_LARGEST_WEBP = 16_383


@dataclass
class Preprocessed:
    size: Size
    """What the pipeline draws. Its inputs have this size too, so it resizes nothing."""
    content: Size
    """The part of that which is not padding."""
    picture: Image.Image | None = None
    mask: Image.Image | None = None
    original: tuple[Image.Image, Image.Image] | None = None
    """For inpainting, the picture and the mask at the size of the result."""
    warnings: list[str] = field(default_factory=list)

    def finish(self, drawn: Image.Image) -> Image.Image:
        drawn = drawn.crop((0, 0, *self.content))
        if self.original is None:
            return drawn
        # The trip through the VAE changes every pixel a little, masked or not.
        picture, mask = self.original
        return Image.composite(_resized(drawn, picture.size), picture, mask)


def preprocess(job_input: ImageInput, model: ImageLimits, files: dict[str, Path]) -> Preprocessed:
    if "image_id" not in files:
        size = job_input.width or model.width, job_input.height or model.height
        return Preprocessed(size, size)
    picture, warnings = open_picture(files["image_id"], "image_id"), []
    mask = _read_mask(files["mask_id"], picture.size, job_input.mask_by_alpha) if "mask_id" in files else None
    if asked := _asked_size(job_input, model, picture.size):
        if job_input.width and job_input.height and not _same_shape(asked, picture.size):
            warnings.append(f"The picture was stretched from {_text(picture.size)} to {_text(asked)}.")
        picture = _resized(picture, asked)
    content = picture.size
    if not _fits(_aligned(content, model), model):
        content = _shrunk(content, model)
        what = "repainted part was" if mask else "image was"
        warnings.append(f"{_text(picture.size)} is too large for this model, so the {what} drawn at {_text(content)}.")
    size = _aligned(content, model)
    preprocessed = Preprocessed(size, content, _padded(_resized(picture, content), size), warnings=warnings)
    if mask:
        if job_input.format == "webp" and max(picture.size) > _LARGEST_WEBP:
            raise refused_option("format", f"WebP holds {_LARGEST_WEBP} pixels a side (got {_text(picture.size)}).")
        preprocessed.original = picture, _resized_mask(mask, picture.size)
        preprocessed.mask = _padded(_resized_mask(mask, content), size)
    return preprocessed


def _read_mask(path: Path, picture: Size, by_alpha: bool) -> Image.Image:
    mask = open_mask(path, "mask_id", by_alpha)
    if not _same_shape(mask.size, picture):
        raise refused_option("mask_id", f"Must have the picture's shape, {_text(picture)} (got {_text(mask.size)}).")
    if mask.getbbox() is None:
        raise refused_option("mask_id", "The mask has no white, so there is nothing to repaint.")
    return mask


def _asked_size(job_input: ImageInput, model: ImageLimits, picture: Size) -> Size | None:
    if not (job_input.width or job_input.height):
        return None
    ratio = picture[0] / picture[1]
    size = (
        job_input.width or max(1, round((job_input.height or 0) * ratio)),
        job_input.height or max(1, round((job_input.width or 0) / ratio)),
    )
    if not _fits(_aligned(size, model), model):
        most = f"This model draws at most {model.max_pixels:,} pixels and {model.max_side} a side"
        name = "width" if job_input.width else "height"
        raise refused_option(name, f"{most} (got {_text(size)}, in the picture's shape).", Code.UNSUPPORTED)
    return size


def _shrunk(size: Size, model: ImageLimits) -> Size:
    """The same shape at the model's default area, which is where it draws best."""
    scale = min(math.sqrt(model.width * model.height / math.prod(size)), model.max_side / max(size))
    while True:
        smaller = max(1, round(size[0] * scale)), max(1, round(size[1] * scale))
        if _fits(_aligned(smaller, model), model):
            return smaller
        scale *= 0.98


def _aligned(size: Size, model: ImageLimits) -> Size:
    width, height = (math.ceil(max(side, MIN_SIDE) / model.multiple_of) * model.multiple_of for side in size)
    return width, height


def _fits(size: Size, model: ImageLimits) -> bool:
    return math.prod(size) <= model.max_pixels and max(size) <= model.max_side


def _same_shape(one: Size, other: Size) -> bool:
    return math.isclose(one[0] / one[1], other[0] / other[1], rel_tol=_SAME_SHAPE)


def _resized(picture: Image.Image, size: Size) -> Image.Image:
    return picture.resize(size, Image.Resampling.LANCZOS)


def _resized_mask(mask: Image.Image, size: Size) -> Image.Image:
    """Any white counts, so that a thin stroke survives shrinking."""
    return mask.resize(size, Image.Resampling.BOX).point([0] + [255] * 255)


def _padded(picture: Image.Image, size: Size) -> Image.Image:
    """Repeating the edge, unlike resampling, leaves every pixel where it was."""
    pixels = np.asarray(picture)
    margins = [(0, size[1] - picture.height), (0, size[0] - picture.width), (0, 0)]
    return Image.fromarray(np.pad(pixels, margins[: pixels.ndim], mode="edge"))


def _text(size: Size) -> str:
    return f"{size[0]}x{size[1]}"
