"""What FastAPI cannot see in the routes: keys, events, and which result belongs to which kind."""

import functools
import re

from fastapi import FastAPI, Response
from fastapi.openapi.docs import get_swagger_ui_html
from pydantic import BaseModel
from pydantic.json_schema import models_json_schema

from stoker_schemas.codec import Json
from stoker_schemas.events import TERMINAL_EVENTS, Event
from stoker_schemas.kinds import KINDS

_COMPONENT = "#/components/schemas/{model}"
_NULL = {"type": "null"}


def complete_document(app: FastAPI, public_paths: re.Pattern[str], path_prefix: str) -> None:
    from_routes = app.openapi

    @functools.cache
    def completed() -> Json:
        document = from_routes()
        schemas = document["components"]["schemas"]
        _describe_keys(document, public_paths)
        _describe_results(schemas)
        _describe_events(schemas)
        _describe_stream(document)
        _describe_webhook(document)
        if path_prefix:
            document["servers"] = [{"url": path_prefix}]
        return document

    app.openapi = completed  # type: ignore[method-assign]
    app.add_api_route("/docs", _docs_page, include_in_schema=False)


async def _docs_page() -> Response:
    """FastAPI's own page links to the document from the root, which is wrong under a path prefix."""
    return get_swagger_ui_html(openapi_url="openapi.json", title="Stoker API")


def _describe_keys(document: Json, public_paths: re.Pattern[str]) -> None:
    document["components"]["securitySchemes"] = {"key": {"type": "http", "scheme": "bearer"}}
    for path, operations in document["paths"].items():
        for operation in operations.values():
            operation["security"] = [] if public_paths.fullmatch(path) else [{"key": []}]


def _describe_results(schemas: Json) -> None:
    """`Job` keeps the fields that all jobs have, and is also one of a schema for each kind."""
    results = _add_models(schemas, [kind.result for kind in KINDS.values()])
    variants = {name: f"{name.title()}Job" for name in KINDS}
    for name, kind in KINDS.items():
        result = {"anyOf": [results[kind.result], _NULL]}
        schemas[variants[name]] = {
            "title": variants[name],
            "type": "object",
            "properties": {"kind": {"type": "string", "const": name}, "result": result},
            "required": ["kind"],
        }
    schemas["Job"]["properties"]["result"]["anyOf"] = [*results.values(), _NULL]
    schemas["Job"] |= _one_of("kind", variants)


def _describe_events(schemas: Json) -> None:
    updates = _add_models(schemas, [kind.update for kind in KINDS.values()])
    keys_by_kind = ", ".join(f"`{kind.update.__name__}` for `{name}`" for name, kind in KINDS.items())
    queued = _object(queue={"anyOf": [_ref("QueuePlace"), _NULL]})
    started = _object(attempt={"type": "integer"}, worker={"type": "string"})
    progress = {"anyOf": list(updates.values()), "description": f"By the job's kind: {keys_by_kind}."}
    events = [
        ("queued", queued, "The job waits. It comes again if the job leaves its worker."),
        ("started", started, "A worker has begun an attempt."),
        ("progress", progress, "What the job has gained. `GET /v1/kinds` says how each key folds."),
        ("snapshot", _ref("Job"), "The job with its partial result, which replaces all that you hold."),
        ("done", _ref("Job"), "The job has succeeded."),
        ("failed", _ref("Job"), "The job has failed."),
        ("cancel", _ref("Job"), "The job was cancelled, or has expired."),
    ]
    envelope = Event.model_json_schema()["properties"]
    variants = {}
    for name, data, description in events:
        title = variants[name] = f"{name.title()}Event"
        fields = envelope | {"type": {"type": "string", "const": name}, "data": data}
        schemas[title] = {"title": title, "description": description, **_object(**fields)}
    schemas["Event"] = {"title": "Event", **_one_of("type", variants)}
    terminal = {name: variants[name] for name in TERMINAL_EVENTS.values()}
    schemas["TerminalEvent"] = {"title": "TerminalEvent", **_one_of("type", terminal)}


def _describe_stream(document: Json) -> None:
    """As FastAPI describes its own server-sent events, with `itemSchema` from OpenAPI 3.2."""
    response = document["paths"]["/v1/jobs/{job_id}/events"]["get"]["responses"]["200"]
    response["content"]["text/event-stream"]["itemSchema"] = {
        "type": "object",
        "properties": {
            "id": {"type": "string", "description": "The event's `seq`."},
            "event": {"type": "string", "description": "The event's `type`."},
            "data": {"type": "string", "contentMediaType": "application/json", "contentSchema": _ref("Event")},
        },
    }


def _describe_webhook(document: Json) -> None:
    headers = {
        "webhook-id": "The job's id.",
        "webhook-timestamp": "When it was sent, in seconds since 1970.",
        "webhook-signature": "As Standard Webhooks defines it: a signature for each of the tenant's secrets.",
    }
    operation = {
        "operationId": "job_ended",
        "summary": "Job Ended",
        "description": "The terminal event of a job that has a `webhook`. It is delivered at least once.",
        "parameters": [
            {"name": name, "in": "header", "required": True, "description": meaning, "schema": {"type": "string"}}
            for name, meaning in headers.items()
        ],
        "requestBody": {"required": True, "content": {"application/json": {"schema": _ref("TerminalEvent")}}},
        "responses": {
            "2XX": {"description": "Delivered."},
            "410": {"description": "It is not sent again."},
            "default": {"description": "It is sent again later."},
        },
    }
    document["webhooks"] = {"job_ended": {"post": operation}}


def _add_models(schemas: Json, models: list[type[BaseModel]]) -> dict[type[BaseModel], Json]:
    """Add those that no route has named, and return a reference to each."""
    references, found = models_json_schema([(model, "serialization") for model in models], ref_template=_COMPONENT)
    for name, schema in found["$defs"].items():
        schemas.setdefault(name, schema)
    return {model: references[model, "serialization"] for model in models}


def _one_of(field: str, variants: dict[str, str]) -> Json:
    mapping = {value: _COMPONENT.format(model=name) for value, name in variants.items()}
    return {
        "oneOf": [_ref(name) for name in variants.values()],
        "discriminator": {"propertyName": field, "mapping": mapping},
    }


def _object(**properties: Json) -> Json:
    return {"type": "object", "properties": properties, "required": list(properties)}


def _ref(name: str) -> Json:
    return {"$ref": _COMPONENT.format(model=name)}
