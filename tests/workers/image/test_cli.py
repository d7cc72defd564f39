"""`stoker image`, run as a user runs it."""

import json
import os
import signal
import subprocess

import numpy as np
import pytest
from PIL import Image
from typer.testing import CliRunner

from stoker_cli.main import app
from tests.support.cluster import STOKER
from tests.support.examples import run_examples
from tests.support.waiting import until
from tests.workers.image.drawing import made, patch, pixels, saved, scene

DRAW = ["image", "a lighthouse", "--steps", "3", "--seed", "5"]
SAME = {"prompt": "a lighthouse", "num_inference_steps": 3, "seed": 5}


@pytest.fixture
def stoker(studio, tmp_path):
    def start(*arguments, **env):
        env = os.environ | {"STOKER_URL": studio.url} | env
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        return subprocess.Popen([*STOKER, *arguments], cwd=tmp_path, env=env, **pipes)

    return start


def finished(process, status=0):
    out, err = process.communicate()
    assert process.returncode == status, err
    return out, err.decode()


@pytest.mark.model
def test_it_shows_a_bar_and_saves_what_the_sdk_gets(stoker, client, tmp_path):
    out, err = finished(stoker(*DRAW, "-o", "out.png", FORCE_COLOR="1", TERM="xterm"))
    assert out == b"out.png\n"
    assert "Drawing" in err
    assert "/3" in err
    assert "seed 5" in err
    client.save(client.run("image", SAME).result.images[0], tmp_path / "sdk.png")
    assert (tmp_path / "out.png").read_bytes() == (tmp_path / "sdk.png").read_bytes()


@pytest.mark.model
def test_several_images_are_numbered_and_the_name_picks_the_format(stoker, tmp_path):
    out, _ = finished(stoker(*DRAW, "-n", "2", "-o", "my art.JPG"))
    assert out.decode().splitlines() == ["my art-1.JPG", "my art-2.JPG"]
    assert Image.open(tmp_path / "my art-2.JPG").format == "JPEG"


@pytest.mark.model
def test_inpainting_to_a_pipe(stoker, client, tmp_path):
    scene().save(tmp_path / "in.png")
    patch().save(tmp_path / "mask.png")
    out, _ = finished(stoker(*DRAW, "-i", "in.png", "--mask", "mask.png", "-o", "-"))
    job = client.run("image", SAME | {"image_id": tmp_path / "in.png", "mask_id": tmp_path / "mask.png"})
    assert np.array_equal(pixels(out), made(client, job)[0])


@pytest.mark.model
def test_json_saves_nothing_and_watch_prints_the_url(stoker, tmp_path):
    job = json.loads(finished(stoker(*DRAW, "--json"))[0])
    assert list(tmp_path.iterdir()) == []
    assert job["result"]["images"][0]["file_id"] in finished(stoker("watch", job["id"]))[0].decode()


@pytest.mark.model
def test_ctrl_c_cancels_and_saves_the_finished_images(stoker, client, tmp_path):
    process = stoker("image", "a lighthouse", "--steps", "20", "-n", "64", "--group", "interrupted")
    job = until(lambda: next(client.jobs(group="interrupted"), None))
    until(lambda: (result := client.get(job).result) and result.images)
    process.send_signal(signal.SIGINT)
    finished(process, 130)
    job = client.get(job)
    assert job.status == "cancelled"
    assert {path.name for path in tmp_path.iterdir()} == {
        f"{job.id}-{n + 1}.png" for n in range(len(job.result.images))
    }


@pytest.mark.parametrize(
    ("flags", "word"),
    [
        (["-o", "missing/out.png"], "missing"),
        (["-o", "out.gif"], ".webp"),
        (["-o", "out.png", "--set", "format=webp"], "webp"),
        (["-o", "out.png", "--detach"], "detached"),
        (["-o", "-", "-n", "2"], "pipe"),
        (["--mask", __file__], "--image"),
    ],
)
def test_flags_that_cannot_work_are_refused_before_anything_is_sent(flags, word, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("stoker_cli.options.Stoker", lambda *_, **__: pytest.fail("it went on to connect"))
    result = CliRunner().invoke(app, [*DRAW, *flags])
    assert result.exit_code == 2
    assert word in result.output


@pytest.mark.timeout(300)
@pytest.mark.model
def test_the_docs_examples(studio, tmp_path):
    for name, picture in {"photo.heic": scene(), "photo.jpg": scene(), "door.png": patch()}.items():
        (tmp_path / name).write_bytes(saved(picture))
    run_examples("docs/images.md", studio, tmp_path)
    assert {"out.png", "out-4.webp", "cut.png", "door.jpg"} <= {path.name for path in tmp_path.iterdir()}
