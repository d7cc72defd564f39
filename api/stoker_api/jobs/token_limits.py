"""Holds a job to what a browser token may submit. Whoever visits the page has the token."""

import contextlib

from stoker_api.auth.caller import Grant
from stoker_api.http.turns import offload
from stoker_api.models.catalog import Catalog
from stoker_schemas.access import SubmitGrant
from stoker_schemas.base import quoted
from stoker_schemas.codec import dumps
from stoker_schemas.custom import FILE_ID, MAX_FILES, CustomInput
from stoker_schemas.errors import Code, Failure, refused
from stoker_schemas.inputs import JobInput
from stoker_schemas.requests import JobRequest
from stoker_schemas.unresolved import UnresolvedInput
from stoker_store.tokens import Tokens

# Any other field is refused, so a new one is closed to visitors until it is listed here.
_OPEN_FIELDS = ("kind", "input", "model", "metadata", "deadline_seconds")
# No `Idempotency-Key` can hold it, so no caller can spell a token's key.
_SEPARATOR = "\x1f"


def own_key(grant: SubmitGrant | None, key: str | None) -> str | None:
    """Each token has idempotency keys of its own, or a repeat could show it what another caller made."""
    return f"{grant.token_id}{_SEPARATOR}{key}" if grant and key else key


def own_upload_key(grant: Grant | None, key: str | None) -> str | None:
    """The same for a token that may only upload, which has no id."""
    if grant and key and not grant.submit:
        return f"{grant.key_id} {grant.expires}{_SEPARATOR}{key}"
    return own_key(grant.submit if grant else None, key)


def key_as_sent(key: str | None) -> str | None:
    return key and key.rpartition(_SEPARATOR)[2]


def check_options(request: JobRequest) -> None:
    for name, field in type(request).model_fields.items():
        if name not in _OPEN_FIELDS and getattr(request, name) != field.get_default(call_default_factory=True):
            raise _forbidden(name, "A browser token cannot set this.")
    if isinstance(request.input, UnresolvedInput):
        raise _forbidden("input", "A browser token cannot refer to other jobs.")


def allowed_model(grant: SubmitGrant, catalog: Catalog, kind: str, requested: str | None) -> str:
    """The default is the token's first model for the kind. No error names any of the tenant's other models."""
    allowed = [name for name in map(catalog.canonical, grant.models) if catalog.has(name)]
    named = ", ".join(grant.models)
    if requested is not None:
        if catalog.canonical(requested) not in allowed:
            raise _forbidden("model", f"This browser token may use only {named} (got {quoted(requested)}).")
        return requested
    for name in allowed:
        with contextlib.suppress(Failure):
            return catalog.resolve(kind, name)
    raise _forbidden("kind", f"This browser token has no model for {kind} jobs. It may use only {named}.")


async def check_has_jobs_left(grant: SubmitGrant, tokens: Tokens) -> None:
    """Only to spare the work. What holds in a race is the statement that stores the job."""
    if await tokens.jobs_submitted(grant.token_id) >= grant.max_jobs:
        raise grant.spent()


async def check_files(grant: SubmitGrant, tokens: Tokens, job_input: JobInput) -> None:
    """A file that does not exist gets the same answer as one that is another's, and so does an address."""
    places = {file_id: f"input.{option}" for option, file_id in job_input.files().items()}
    if isinstance(job_input, CustomInput):
        # Only its worker is sure which values are files.
        places = dict.fromkeys(await offload(_all_file_ids, job_input), "input") | places
    if len(places) > MAX_FILES:
        raise _forbidden("input", f"A browser token's job may name at most {MAX_FILES} files.")
    unlisted = [file_id for file_id in places if file_id not in grant.file_ids]
    own = await tokens.own_files(grant.token_id, unlisted)
    for file_id in unlisted:
        if file_id not in own:
            reason = "This browser token may use only its own uploads, its jobs' outputs and its file_ids"
            raise _forbidden(places[file_id], f"{reason} (got {quoted(file_id)}).")


def _all_file_ids(job_input: JobInput) -> list[str]:
    return FILE_ID.findall(dumps(job_input.stored()))


def _forbidden(field: str, reason: str) -> Failure:
    return refused(field, reason, Code.FORBIDDEN)
