"""The configured models: which one a job means, and whether that one can take it."""

import asyncio
import json
from datetime import datetime
from typing import Any, NamedTuple

from stoker_api.http.turns import in_turn, offload
from stoker_api.models.fleet_view import FleetView
from stoker_schemas.base import quoted, suggestion
from stoker_schemas.chat_template import ChatTemplate
from stoker_schemas.codec import loads, well_formed
from stoker_schemas.config import Settings
from stoker_schemas.errors import Code, Failure, refused
from stoker_schemas.facts import ModelLimits
from stoker_schemas.fleet import Model
from stoker_schemas.inputs import JobInput
from stoker_schemas.kinds import KINDS, TASKS
from stoker_schemas.model_config import AUTO
from stoker_store.fleet import Fleet, ModelRow

# Counting stops at this many characters per token of context. What it lets through, the worker judges.
_CHARACTERS_PER_TOKEN = 16


class Tokenizer(NamedTuple):
    backend: Any
    template: ChatTemplate | None


class Catalog:
    def __init__(self, settings: Settings, fleet_view: FleetView, fleet: Fleet) -> None:
        self._models = settings.models
        self._fleet_view = fleet_view
        self._fleet = fleet
        self._defaults = {config.task: name for name, config in reversed(settings.models.items())}
        self._names = {config.source: name for name, config in reversed(settings.models.items())}
        for name, config in settings.models.items():
            self._names |= dict.fromkeys([name, *config.aliases], name)
        self._stand_ins = {name: model for task, model in self._defaults.items() for name in TASKS[task].stand_ins}
        self._tokenizers: dict[str, tuple[datetime | None, Tokenizer | None]] = {}
        self._loading = asyncio.Lock()

    def has(self, name: str) -> bool:
        return name in self._models

    def canonical(self, name: str) -> str:
        return self._named(name) or name

    def pool_name(self, name: str) -> str:
        """A name that has become an alias still means its own pool, for as long as jobs wait or run there."""
        return name if name in self._fleet_view.pool_names() else self.canonical(name)

    def resolve(self, kind: str, requested: str | None) -> str:
        task = KINDS[kind].task
        if requested is None:
            if task not in self._defaults:
                remedy = "Add one to the config, or with `stoker models add`."
                raise Failure(Code.MODEL_NOT_FOUND, f"No model with task {task!r} is configured. {remedy}", "kind")
            return self._defaults[task]
        if (name := self._named(requested) or self._stand_ins.get(requested)) is None:
            known = f"Configured: {', '.join(self._models)}.{suggestion(requested, self._names)}"
            raise refused("model", f"There is no model {quoted(requested)}. {known}", Code.MODEL_NOT_FOUND)
        if (other_task := self._models[name].task) != task:
            reason = f"model: {kind} jobs need a model with task {task!r}, and {name!r} has {other_task!r}."
            raise Failure(Code.UNSUPPORTED, reason, "model")
        return name

    async def check(self, name: str, kind: str, job_input: JobInput) -> None:
        """Refuse now what a worker would refuse later. Nothing is known before the model's first load."""
        known = self._known(name)
        if known is None or known.limits is None:
            return
        if reason := (known.limits.unsupported_kinds or {}).get(kind):
            raise refused("kind", reason, Code.UNSUPPORTED)
        if known.limits.input_schema:
            # A schema is checked value by value, which for a large input is too long for the event loop.
            await in_turn(job_input.check, known.limits)
        else:
            await offload(job_input.check, known.limits)
        texts = await offload(job_input.prompt_texts)
        try:
            # No token is shorter than a byte, so most prompts need no counting.
            job_input.check_length(sum(len(text.encode(errors="replace")) for text in texts), known.limits)
        except Failure:
            job_input.check_length(await self._count(known, known.limits, texts), known.limits)

    async def tokenizer(self, requested: str | None) -> tuple[str, ModelLimits, Tokenizer]:
        """The name, limits and tokenizer of a model that has one."""
        config = self._models.get(self.canonical(requested or ""))
        # With no such model named, the error is that of the first kind that has a tokenizer.
        kinds = [kind for kind in KINDS.values() if TASKS[kind.task].has_tokenizer]
        kind = next((kind for kind in kinds if config and kind.task == config.task), kinds[0])
        name = self.resolve(kind.name, requested)
        known, limits = await self.loaded(name)
        if (tokenizer := await self._tokenizer(known)) is None:
            raise refused("model", f"The runner of {name!r} has stored no tokenizer.", Code.UNSUPPORTED)
        return name, limits, tokenizer

    async def loaded(self, name: str) -> tuple[ModelRow, ModelLimits]:
        if not ((known := self._known(name)) and known.limits):
            await self._fleet_view.refresh()
        if not ((known := self._known(name)) and known.limits):
            raise Failure(Code.MODEL_UNAVAILABLE, f"No worker has loaded {name!r} yet, so this is not known.")
        return known, known.limits

    def describe(self, for_admin: bool = False) -> list[Model]:
        return [self.describe_one(name, for_admin) for name in self._models]

    def describe_one(self, name: str, for_admin: bool) -> Model:
        config, known = self._models[name], self._known(name)
        table = config.model_dump(exclude_unset=True, exclude={"watermark_key"})
        limits = known.limits if known else None
        return Model(
            id=name,
            created=int(known.loaded_at.timestamp()) if known and known.loaded_at else 0,
            task=config.task,
            kinds=[kind.name for kind in KINDS.values() if kind.task == config.task],
            source=(known or config).source,
            root=(known or config).source,
            aliases=config.aliases,
            default=self._defaults[config.task] == name,
            revision=known.revision if known else None,
            limits=limits.model_copy(update={"input_schema": None, "result_schema": None}) if limits else None,
            input_schema=loads(limits.input_schema) if limits and limits.input_schema else None,
            result_schema=loads(limits.result_schema) if limits and limits.result_schema else None,
            loaded=self._fleet_view.is_loaded(name),
            config=table if for_admin else None,
            changed=list(self._fleet_view.config.changes.models.get(name, ())) if for_admin else None,
        )

    def _named(self, name: str) -> str | None:
        """By its name, an alias or its source, which for `auto` only a worker knows."""
        if name in self._names:
            return self._names[name]
        return next((model for model in self._models if (known := self._known(model)) and known.source == name), None)

    def _known(self, name: str) -> ModelRow | None:
        known = self._fleet_view.models.get(name)
        return known if known and self._models[name].source in (known.source, AUTO) else None

    async def _tokenizer(self, model: ModelRow) -> Tokenizer | None:
        async with self._loading:
            # The revision alone would miss a change of the config's chat template.
            if model.name not in self._tokenizers or self._tokenizers[model.name][0] != model.loaded_at:
                stored = await self._fleet.tokenizer(model.name)
                loaded = await asyncio.to_thread(_load_tokenizer, stored) if stored else None
                self._tokenizers[model.name] = model.loaded_at, loaded
        return self._tokenizers[model.name][1]

    async def _count(self, model: ModelRow, limits: ModelLimits, texts: list[str]) -> int:
        if (tokenizer := await self._tokenizer(model)) is None:
            return 0
        text = well_formed("".join(texts)[: (limits.context_length or 0) * _CHARACTERS_PER_TOKEN])
        encoded = await in_turn(lambda: tokenizer.backend.encode_batch_fast([text], add_special_tokens=False))
        return len(encoded[0])


def _load_tokenizer(stored: str) -> Tokenizer:
    import tokenizers

    fields = json.loads(stored)
    template = fields.pop("chat_template", None)
    return Tokenizer(tokenizers.Tokenizer.from_str(json.dumps(fields)), template and ChatTemplate(**template))
