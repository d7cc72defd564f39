"""Every ordinary form of a picture gives what its clean RGB twin gives."""

import io
import struct
import zlib

import numpy as np
import pytest
from PIL import ExifTags, Image, ImageCms

from stoker_schemas.errors import Failure
from stoker_workers.pictures import open_mask, open_picture
from tests.workers.image.drawing import patch, pixels, saved, scene

CLEAN = scene(101, 67)
GREY = CLEAN.convert("L")
DEEP = Image.fromarray(np.asarray(GREY).astype(np.uint16) * 257)
PALETTE = CLEAN.quantize()
HOLE = patch(101, 67)
ON_WHITE = Image.composite(Image.new("RGB", CLEAN.size, "white"), CLEAN, HOLE)


def turned(orientation):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    return exif.tobytes()


def erased(picture, hole=HOLE):
    picture = picture.copy()
    picture.putalpha(hole.point(lambda level: 255 - level))
    return picture


def keyed_palette():
    picture = CLEAN.quantize(255)
    picture.putpalette([*picture.getpalette(), 0, 0, 0])
    picture.paste(255, mask=HOLE)
    twin = Image.composite(Image.new("RGB", CLEAN.size, "white"), picture.convert("RGB"), HOLE)
    return saved(picture, transparency=255), twin, 0


def swapped_profile():
    """A colour space in which the first channel is green and the second red."""
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    profile = profile.replace(b"rXYZ", b"@@@@").replace(b"gXYZ", b"rXYZ").replace(b"@@@@", b"gXYZ")
    red, green, blue = CLEAN.split()
    profile = profile.replace("sRGB".encode("utf-16-be"), "sGRB".encode("utf-16-be"))
    return saved(Image.merge("RGB", (green, red, blue)), icc_profile=profile), CLEAN, 1


def png(width, height, depth=8, rows=b""):
    def chunk(name, body):
        return struct.pack(">I", len(body)) + name + body + struct.pack(">I", zlib.crc32(name + body))

    header = chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, depth, 2, 0, 0, 0))
    return b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT", zlib.compress(rows)) + chunk(b"IEND", b"")


SIDEWAYS = CLEAN.rotate(90, expand=True)
FORMS = {
    "JPEG from a phone on its side": (saved(SIDEWAYS, "JPEG", quality=98, exif=turned(6)), CLEAN, 2),
    "HEIC from a phone on its side": (saved(SIDEWAYS, "HEIF", quality=98, exif=turned(6)), CLEAN, 2),
    "TIFF on its side": (saved(SIDEWAYS, "TIFF", exif=turned(6)), CLEAN, 0),
    "AVIF on its side": (saved(SIDEWAYS, "AVIF", quality=98, exif=turned(6)), CLEAN, 2),
    "JPEG with a second picture inside": (saved(CLEAN, "MPO", save_all=True, append_images=[GREY]), CLEAN, 2),
    "JPEG with broken EXIF": (saved(CLEAN, "JPEG", exif=b"Exif\0\0nonsense"), CLEAN, 2),
    "PNG with broken EXIF": (saved(CLEAN, exif=b"Exif\0\0nonsense"), CLEAN, 0),
    "CMYK JPEG": (saved(CLEAN.convert("CMYK"), "JPEG", quality=98), CLEAN, 2),
    "CMYK TIFF": (saved(CLEAN.convert("CMYK"), "TIFF"), CLEAN, 0),
    "palette PNG": (saved(PALETTE), PALETTE, 0),
    "animated GIF": (saved(PALETTE, "GIF", save_all=True, append_images=[GREY]), PALETTE, 0),
    "greyscale": (saved(GREY), GREY, 0),
    "one bit": (saved(HOLE.convert("1")), HOLE, 0),
    "16-bit grey PNG": (saved(DEEP), GREY, 0),
    "16-bit grey TIFF": (saved(DEEP, "TIFF"), GREY, 0),
    "16-bit colour PNG": (
        png(*CLEAN.size, 16, b"".join(b"\0" + (row * 257).astype(">u2").tobytes() for row in pixels(CLEAN))),
        CLEAN,
        0,
    ),
    "float TIFF": (saved(Image.fromarray(np.asarray(GREY, np.float32) / 255), "TIFF"), GREY, 0),
    "transparent PNG": (saved(erased(CLEAN)), ON_WHITE, 0),
    "transparent grey PNG": (saved(erased(GREY)), ON_WHITE.convert("L"), 0),
    "transparent palette PNG": keyed_palette(),
    "transparent WebP": (saved(erased(CLEAN), "WEBP", lossless=True), ON_WHITE, 0),
    "lossy WebP": (saved(CLEAN, "WEBP", quality=98), CLEAN, 2),
    "BMP": (saved(CLEAN, "BMP"), CLEAN, 0),
    "another colour space": swapped_profile(),
    "a broken colour profile": (saved(CLEAN, icc_profile=b"nonsense"), CLEAN, 0),
}


@pytest.fixture
def file(tmp_path):
    def write(content):
        (path := tmp_path / "upload").write_bytes(content)
        return path

    return write


@pytest.mark.parametrize("form", FORMS)
def test_an_ordinary_file_gives_its_clean_twin(file, form):
    content, twin, loss = FORMS[form]
    picture = open_picture(file(content), "image_id")
    assert (picture.mode, picture.size, picture.info) == ("RGB", CLEAN.size, {})
    assert abs(pixels(picture) - pixels(twin.convert("RGB"))).mean() <= loss


@pytest.mark.parametrize("orientation", range(1, 9))
def test_every_orientation_is_turned_as_pillow_turns_it(file, orientation):
    from PIL.ImageOps import exif_transpose

    content = saved(CLEAN, exif=turned(orientation))
    assert np.array_equal(open_picture(file(content), "x"), exif_transpose(Image.open(io.BytesIO(content))))


REFUSED = {
    "empty": b"",
    "not a picture in one": b"%!PS-Adobe-3.0 EPSF-3.0\n%%BoundingBox: 0 0 1 1\n",
    "damaged or cut off": saved(CLEAN, "JPEG")[:-300],
    # These hold no pixels, so an attempt to decode them would give another message.
    "got 9000x9000": png(9000, 9000),
    "far more": png(100_000, 100_000),
}


@pytest.mark.parametrize("reason", REFUSED)
def test_an_unusable_file_is_refused_with_the_cause(file, reason):
    with pytest.raises(Failure, match=reason) as refused:
        open_picture(file(REFUSED[reason]), "image_id")
    assert (refused.value.code, refused.value.param) == ("unreadable_file", "input.image_id")


MASKS = {
    "grey": saved(HOLE),
    "JPEG": saved(HOLE.convert("RGB"), "JPEG"),
    "opaque RGBA": saved(HOLE.convert("RGBA")),
    "white strokes on an empty layer": saved(Image.merge("LA", (Image.new("L", HOLE.size, 255), HOLE))),
    "a hole erased in the picture": saved(erased(CLEAN)),
    "a hole erased in black": saved(erased(Image.new("RGB", HOLE.size))),
}


@pytest.mark.parametrize("form", MASKS)
def test_each_way_to_save_a_mask_marks_the_same_pixels(file, form):
    assert np.array_equal(open_mask(file(MASKS[form]), "mask_id"), HOLE)
