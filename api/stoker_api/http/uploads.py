"""Stores the files of a form, and collects its other fields."""

import mimetypes
import re
from collections import defaultdict
from collections.abc import Collection
from typing import Self

from fastapi import Request

from stoker_api.http.multipart import Field, Form
from stoker_schemas.errors import Code, Failure, refused
from stoker_store.files.records import Draft, FileRow, Files

_UNTYPED = "application/octet-stream"
_MAX_FIELDS, _MAX_FIELD_BYTES = 256, 2**15


class Upload:
    """Use as `async with`. If the block fails, the files are erased."""

    def __init__(
        self, request: Request, file_fields: Collection[str], *, files: Files, tenant: str, max_bytes: int
    ) -> None:
        self._file_fields = file_fields
        self._files = files
        self._tenant = tenant
        self._form = Form(request, max_bytes)
        self.drafts: dict[str, tuple[Field, Draft]] = {}
        self.fields: defaultdict[str, list[str]] = defaultdict(list)
        """`name[]` counts as `name`."""
        self.lists: set[str] = set()
        """The names that were sent as `name[]`."""

    async def __aenter__(self) -> Self:
        try:
            await self._read()
        except Failure:
            await self.discard()
            raise
        return self

    async def __aexit__(self, _: object, error: BaseException | None, __: object) -> None:
        if error:
            await self.discard()

    async def publish(self, name: str, purpose: str, key: str | None = None) -> FileRow:
        if name not in self.drafts:
            raise refused(name, "Field required.")
        field, draft = self.drafts[name]
        filename = re.split(r"[/\\]", field.filename or "")[-1] or draft.id
        return await self._files.publish(draft, filename, _media_type(field.content_type, filename), purpose, key=key)

    async def discard(self) -> None:
        await self._files.discard([draft.id for _, draft in self.drafts.values()])

    async def _read(self) -> None:
        for _ in range(_MAX_FIELDS):
            if not (field := await self._form.next_field()):
                return
            if (name := field.name.removesuffix("[]")) in self.drafts:
                raise refused(name, "Takes one file, and the form has more.")
            if name in self._file_fields:
                self.drafts[name] = field, await self._files.write(self._tenant, self._form.chunks())
            else:
                self.fields[name].append(await self._form.text(field, _MAX_FIELD_BYTES))
                if name != field.name:
                    self.lists.add(name)
        raise Failure(Code.INVALID_INPUT, f"A form must have fewer than {_MAX_FIELDS} fields.")


def form_body(*files: str, **texts: str) -> dict[str, object]:
    """For `openapi_extra`. The first file is required, and each text has its description."""
    properties = {name: {"type": "string", "format": "binary"} for name in files}
    properties |= {name: {"type": "string", "description": meaning} for name, meaning in texts.items()}
    schema = {"type": "object", "required": files[:1], "properties": properties}
    return {"requestBody": {"required": True, "content": {"multipart/form-data": {"schema": schema}}}}


def _media_type(declared: str, filename: str) -> str:
    found = re.match(r"[a-z]{1,20}/[a-z0-9.+-]{1,100}", declared.lower())
    return found[0] if found and found[0] != _UNTYPED else mimetypes.guess_type(filename)[0] or _UNTYPED
