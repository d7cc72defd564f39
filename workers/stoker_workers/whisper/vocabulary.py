"""A checkpoint's tokens: the special ones, its languages, and text."""

import json
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from tokenizers import Tokenizer
from transformers import AutoTokenizer
from transformers.models.whisper.tokenization_whisper import TO_LANGUAGE_CODE

from stoker_schemas.codec import well_formed
from stoker_schemas.config_loader import ConfigError
from stoker_schemas.whisper import CHECKPOINT_LIST, WhisperInput, WhisperLimits
from stoker_schemas.whisper_config import WhisperConfig
from stoker_workers.whisper.rules import Rules

_MULTILINGUAL_SIZE = 51_865
_TURBO_LAYERS = (32, 4)


class Vocabulary:
    def __init__(self, folder: Path, overrides: WhisperConfig) -> None:
        self.shape = _read(folder / "config.json")
        if self.shape.get("model_type") != "whisper":
            raise ConfigError(f"The task is whisper, but the model's type is {self.shape.get('model_type')!r}.")
        told = self.shape | _read(folder / "generation_config.json") | overrides.model_dump(exclude_none=True)
        tokenizer = json.loads(AutoTokenizer.from_pretrained(folder).backend_tokenizer.to_str())
        added: dict[str, int] = {token["content"]: token["id"] for token in tokenizer["added_tokens"]}
        # Without its special tokens, so that "<|endoftext|>" in a user's prompt is only text.
        plain: dict[str, Any] = {"added_tokens": [], "post_processor": None, "padding": None, "truncation": None}
        self._text = Tokenizer.from_str(json.dumps(tokenizer | plain))

        def special(key: str, *names: str) -> int:
            # Fine-tuned checkpoints often lack these in their config, but keep the tokenizer.
            for found in (told.get(key), *(added.get(f"<|{name}|>") for name in names)):
                if isinstance(found, int):
                    return found
            raise ConfigError(f"The checkpoint has no <|{names[0]}|> token. Set engine.{key}.")

        self.start = special("decoder_start_token_id", "startoftranscript")
        self.end = special("eos_token_id", "endoftext")
        self._previous = special("prev_sot_token_id", "startofprev")
        self._no_speech = special("no_speech_token_id", "nospeech", "nocaptions")
        self._no_timestamps = special("no_timestamps_token_id", "notimestamps")
        self.first_timestamp = self._no_timestamps + 1
        self.languages: dict[str, int] = {}
        self._tasks: dict[str, int] = {}
        if told.get("is_multilingual", told["vocab_size"] >= _MULTILINGUAL_SIZE):
            table = told.get("lang_to_id") or {k: v for k, v in added.items() if re.fullmatch(r"<\|[a-z]{2,3}\|>", k)}
            self.languages = {name.strip("<|>"): token for name, token in table.items()}
            self._tasks = told.get("task_to_id") or {task: special(task, task) for task in ("transcribe", "translate")}
            if (told["encoder_layers"], told["decoder_layers"]) == _TURBO_LAYERS and not overrides.task_to_id:
                # It has the token, but was not trained on it, and would answer in the spoken language.
                self._tasks.pop("translate", None)
        self._suppressed: list[int] = told.get("suppress_tokens", [])
        self._suppressed_at_first: list[int] = told.get("begin_suppress_tokens", [])
        self._max_initial_timestamp: int = told.get("max_initial_timestamp_index", 50)
        layers, heads = told["decoder_layers"], told["decoder_attention_heads"]
        upper_half = [(layer, head) for layer in range(layers // 2, layers) for head in range(heads)]
        self.alignment_heads: list[tuple[int, int]] = told.get("alignment_heads") or upper_half
        if any(layer >= layers or head >= heads for layer, head in self.alignment_heads):
            raise ConfigError(f"The model has {layers} layers of {heads} heads. Set engine.alignment_heads to fit.")
        self._check_ids(told["vocab_size"])
        self.limits = WhisperLimits(
            context_length=told["max_target_positions"],
            vocab_size=told["vocab_size"],
            languages={
                code: [name for name, named in TO_LANGUAGE_CODE.items() if named == code]
                for code in self.languages or ["en"]
            },
            tasks=list(self._tasks) or ["transcribe"],
            first_timestamp_id=self.first_timestamp,
        )

    def text(self, tokens: Sequence[int]) -> str:
        return str(self._text.decode([token for token in tokens if token < self.end]))

    def language_of(self, token: int) -> str:
        return next((code for code, token_id in self.languages.items() if token_id == token), "en")

    def prompt(self, job_input: WhisperInput, warn: Callable[[str, str], None]) -> list[int]:
        """Hints may fill half of the context, and hotwords come first."""
        room = self.shape["max_target_positions"] // 2 - 1
        hotwords = self._encode(
            ", ".join(job_input.hotwords) if isinstance(job_input.hotwords, list) else job_input.hotwords
        )
        earlier = self._encode(job_input.initial_prompt)
        if (count := len(hotwords) + len(earlier)) > room:
            cut = "the end of hotwords" if len(hotwords) > room else "the start of initial_prompt"
            warn("prompt_truncated", f"The hints have {count} tokens and Whisper reads {room}, so {cut} was dropped.")
        hints = hotwords[:room] + earlier[max(0, count - room) :]
        return [self._previous, *hints, self.start] if hints else [self.start]

    def header(self, language: str | None, task: str, timestamps: bool) -> tuple[tuple[int, ...], ...]:
        """The tokens that may follow the start token, step by step."""
        mode = () if timestamps else ((self._no_timestamps,),)
        if not self.languages:
            return mode
        spoken = (self.languages[language],) if language else tuple(self.languages.values())
        return spoken, (self._tasks[task],), *mode

    def rules(self, job_input: WhisperInput, language: str | None) -> Rules:
        latest = job_input.max_initial_timestamp_index
        # Only the job's own: the checkpoint's list bans end-of-text, which would force words out of silence.
        after_first = _or_default(job_input.begin_suppress_tokens, []) if job_input.return_timestamps else ()
        return Rules(
            header=self.header(language, job_input.task, job_input.return_timestamps),
            end=self.end,
            no_speech=self._no_speech,
            first_timestamp=self.first_timestamp,
            timestamps=job_input.return_timestamps,
            max_initial_timestamp=self._max_initial_timestamp if latest is None else latest,
            suppressed=_or_default(job_input.suppress_tokens, self._suppressed),
            suppressed_at_first=_or_default(job_input.begin_suppress_tokens, self._suppressed_at_first),
            repetition_penalty=job_input.repetition_penalty,
            no_repeat_ngram_size=job_input.no_repeat_ngram_size,
            suppressed_after_first=after_first,
        )

    def _encode(self, text: str | None) -> list[int]:
        return list(self._text.encode(f" {well_formed(text).strip()}").ids) if text and text.strip() else []

    def _check_ids(self, size: int) -> None:
        specials = [self.start, self.end, self._previous, self._no_speech, self.first_timestamp]
        tables = [*self.languages.values(), *self._tasks.values(), *self._suppressed, *self._suppressed_at_first]
        if (highest := max(specials + tables)) >= size:
            raise ConfigError(f"Token ids must be below the vocabulary's size, {size} (got {highest}).")


def _read(path: Path) -> dict[str, Any]:
    stored = json.loads(path.read_bytes()) if path.exists() else {}
    return {key: value for key, value in stored.items() if value is not None}


def _or_default(requested: list[int] | None, default: list[int]) -> tuple[int, ...]:
    tokens = {CHECKPOINT_LIST} if requested is None else set(requested)
    return tuple(sorted(tokens.union(default if CHECKPOINT_LIST in tokens else ()) - {CHECKPOINT_LIST}))
