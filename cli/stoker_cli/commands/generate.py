"""`stoker generate`, and `stoker watermark`, which recognises its marked text."""

import json
import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from stoker import Stoker
from stoker_cli import options
from stoker_cli.app import App
from stoker_schemas.codec import decode_saved
from stoker_schemas.config_loader import ConfigError
from stoker_schemas.model_config import WATERMARK_KEY

app = App()

Prompt = Annotated[str, typer.Argument(help="The prompt, or - to read it from stdin.")]
Raw = Annotated[bool, typer.Option("--raw", help="Continue the text as it is, with no chat template.")]
System = Annotated[str | None, typer.Option(help="A system message.")]
MaxNewTokens = Annotated[int | None, typer.Option(help="The default is 256.")]


@app.command(rich_help_panel="Submit")
def generate(
    prompt: Prompt,
    raw: Raw = False,
    system: System = None,
    max_new_tokens: MaxNewTokens = None,
    temperature: Annotated[float | None, typer.Option(help="Sample instead of decoding greedily.")] = None,
    top_p: Annotated[float | None, typer.Option(help="Sample from this much probability.")] = None,
    seed: Annotated[int | None, typer.Option(help="Makes sampling repeatable.")] = None,
    stop: Annotated[list[str] | None, typer.Option(help="End at this string. Repeatable.")] = None,
    images: Annotated[
        list[Path] | None, typer.Option("--image", "-i", exists=True, dir_okay=False, help="A picture. Repeatable.")
    ] = None,
    json_schema: Annotated[
        Path | None, typer.Option(exists=True, dir_okay=False, help="Answer in this schema.")
    ] = None,
    regex: Annotated[str | None, typer.Option(help="Answer with a match of this.")] = None,
    choice: Annotated[list[str] | None, typer.Option(help="Answer with one of these. Repeatable.")] = None,
    adapter: Annotated[str | None, typer.Option(help="One of the model's LoRA adapters.")] = None,
    *,
    flags: options.KindSubmission,
) -> None:
    """Generate text, and print it as it comes. Ctrl-C cancels the job."""
    input = flags.input(
        stop=stop or None,
        adapter=adapter,
        structured=structure(json_schema, regex, choice),
        max_new_tokens=max_new_tokens,
        temperature=temperature,
        top_p=top_p,
        seed=seed,
    )
    input = prompt_input(flags, prompt, raw=raw, system=system, images=images) | input
    job = flags.submit("generation", input, flags.model)
    flags.deliver(job)


@app.command(rich_help_panel="Submit")
def watermark(
    text: Annotated[str, typer.Argument(help="The text, or - to read it from stdin.")],
    key: Annotated[int, typer.Option(envvar="WATERMARK_KEY", help="The model's watermark_key.")] = WATERMARK_KEY,
    model: options.ModelName = None,
    as_json: options.AsJson = False,
    *,
    connection: options.Connection,
) -> None:
    """Say whether a model wrote a text with the watermark on. Needs torch."""
    try:
        from stoker_workers.text.rules.watermark import detect
    except ImportError as error:
        raise ConfigError(
            f"This command needs {error.name}. Install it, or run the command where a worker can run."
        ) from None
    client = connection.client
    tokens = client.tokenize(prompt=_text_or_stdin(text), model=model, add_special_tokens=False)
    limits = next(known.limits for known in client.models() if known.id == tokens.model)
    if not (limits and limits.vocab_size):
        raise typer.BadParameter(f"{tokens.model} writes no text.", param_hint="--model")
    found = detect(tokens.token_ids, key, limits.vocab_size)
    verdict = "Watermarked" if found.watermarked else "No watermark found"
    evidence = f"{found.green} of {found.scored} tokens are green (z = {found.z_score:.1f}, p = {found.p_value:.1g})"
    print(json.dumps(found._asdict()) if as_json else f"{verdict}: {evidence}.")


def prompt_input(
    flags: options.KindSubmission, prompt: str, *, raw: bool, system: str | None, images: list[Path] | None = None
) -> dict[str, Any]:
    """A user's turn, unless that is ruled out by `--raw` or by a model with no chat template."""
    if raw and (system or images):
        raise typer.BadParameter(
            f"{'--system' if system else '--image'} needs the chat template, which --raw turns off."
        )
    text = _text_or_stdin(prompt)
    if system or images:
        pictures = [{"type": "image", "file_id": flags.client.upload(path).id} for path in images or []]
        turn = {"role": "user", "content": [*pictures, {"type": "text", "text": text}] if pictures else text}
        return {"messages": [{"role": "system", "content": system}, turn] if system else [turn]}
    return {"prompt": text, "apply_chat_template": not raw and _takes_chat(flags.client, flags.model)}


def _takes_chat(client: Stoker, name: str | None) -> bool:
    for model in client.models():
        if name in (model.id, model.source, *model.aliases) if name else model.default and model.task == "text":
            return not (model.limits and model.limits.chat_template is False)
    return True


def _text_or_stdin(argument: str) -> str:
    return read_text(options.DASH) if argument == "-" else argument


def read_text(file: Path) -> str:
    """Or stdin, for `-`."""
    from_stdin = file == options.DASH
    raw = sys.stdin.buffer.read() if from_stdin else file.read_bytes()
    try:
        return decode_saved(raw)
    except UnicodeDecodeError as error:
        name = "stdin" if from_stdin else file
        raise typer.BadParameter(f"{name} is not UTF-8: byte {error.start} is invalid.") from None


def structure(schema: Path | None, regex: str | None, choice: list[str] | None) -> dict[str, Any] | None:
    try:
        parsed = json.loads(read_text(schema)) if schema else None
    except ValueError as error:
        raise typer.BadParameter(f"{schema} is not JSON: {error}.", param_hint="--json-schema") from None
    return options.job_input(None, json_schema=parsed, regex=regex, choice=choice or None) or None
