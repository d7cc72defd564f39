"""`stoker image`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from stoker import Job, Stoker
from stoker_cli import options
from stoker_cli.app import App
from stoker_cli.terminal import notes, write
from stoker_cli.views.image import StepBar

app = App()

_FORMATS = {".png": "png", ".jpg": "jpeg", ".jpeg": "jpeg", ".webp": "webp"}
_OUTPUT_HELP = "A .png, .jpg or .webp file, a folder, or - for stdout. Several images get -1, -2 and so on."


@app.command(rich_help_panel="Submit")
def image(
    prompt: Annotated[str, typer.Argument(help="What to draw.")],
    output: Annotated[Path | None, typer.Option("--output", "-o", help=_OUTPUT_HELP, allow_dash=True)] = None,
    negative: Annotated[str | None, typer.Option(help="What to steer away from.")] = None,
    width: Annotated[int | None, typer.Option(help="In pixels.")] = None,
    height: Annotated[int | None, typer.Option(help="In pixels.")] = None,
    steps: Annotated[int | None, typer.Option(help="The default is the model's.")] = None,
    guidance: Annotated[float | None, typer.Option(help="How closely to follow the prompt.")] = None,
    count: Annotated[int | None, typer.Option("--count", "-n", help="How many images.")] = None,
    seed: Annotated[int | None, typer.Option(help="Image i uses seed + i.")] = None,
    scheduler: Annotated[str | None, typer.Option(help="Such as euler or dpmpp_2m_karras.")] = None,
    adapter: Annotated[str | None, typer.Option(help="One of the model's LoRA adapters.")] = None,
    picture: Annotated[
        Path | None, typer.Option("--image", "-i", exists=True, dir_okay=False, help="A picture to start from.")
    ] = None,
    mask: Annotated[Path | None, typer.Option(exists=True, dir_okay=False, help="White is repainted.")] = None,
    strength: Annotated[float | None, typer.Option(help="0 to 1: how far to leave the picture behind.")] = None,
    *,
    flags: options.KindSubmission,
) -> None:
    """Draw images and save them. Ctrl-C cancels the job, and saves those that are finished."""
    if mask and not picture:
        raise typer.BadParameter("A mask needs --image.", param_hint="--mask")
    if output and flags.detach:
        raise typer.BadParameter("A detached job is not waited for, so nothing is saved.", param_hint="--output")
    input = flags.input(
        prompt=prompt,
        negative_prompt=negative,
        width=width,
        height=height,
        num_inference_steps=steps,
        guidance_scale=guidance,
        num_images_per_prompt=count,
        seed=seed,
        scheduler=scheduler,
        adapter=adapter,
        image_id=picture,
        mask_id=mask,
        strength=strength,
    )
    target = output or (None if flags.detach or flags.as_json else Path())
    if target == options.DASH:
        if flags.as_json or sys.stdout.isatty() or input.get("num_images_per_prompt", 1) != 1:
            raise typer.BadParameter(
                "- takes one image, a pipe or file as stdout, and no --json.", param_hint="--output"
            )
    elif target and (format := _format_of(target)) and input.setdefault("format", format) != format:
        raise typer.BadParameter(f"{target.name} is no name for a {input['format']} file.", param_hint="--output")

    job = flags.submit("image", input, flags.model)
    try:
        job = flags.deliver(job, StepBar())
    except typer.Exit:
        if target:
            _save(flags.client, flags.client.get(job), target, quietly=flags.as_json)
        raise
    if target:
        _save(flags.client, job, target, quietly=flags.as_json)


def _format_of(target: Path) -> str | None:
    """Also finds out now, and not after the drawing, that nothing can be saved there."""
    options.check_folder(target if target.is_dir() else target.parent)
    if not target.is_dir() and target.suffix.lower() not in _FORMATS:
        reason = f"{target} is not a folder, and does not end in one of {', '.join(_FORMATS)}."
        raise typer.BadParameter(reason, param_hint="--output")
    return None if target.is_dir() else _FORMATS[target.suffix.lower()]


def _save(client: Stoker, job: Job, target: Path, quietly: bool) -> None:
    several = job.input.get("num_images_per_prompt", 1) > 1
    if target.is_dir():
        target /= f"{job.id}.{job.input.get('format', 'png').replace('jpeg', 'jpg')}"
    for number, picture in enumerate(getattr(job.result, "images", ()), 1):
        if target == options.DASH:
            sys.stdout.buffer.write(client.download(picture.file_id))
            continue
        path = target.with_stem(f"{target.stem}-{number}") if several else target
        client.save(picture.file_id, path)
        if not quietly:
            write(f"{path}\n")
            notes.print(f"{picture.width}x{picture.height}, seed {picture.seed}", style="dim")
