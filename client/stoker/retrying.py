"""Which replica to ask, and whether to ask again."""

import os
import random
import time
from collections.abc import Sequence

import httpx

from stoker.errors import ApiError, StokerError, Unreachable
from stoker_schemas.codec import loads
from stoker_schemas.errors import Error, ErrorResponse

DEFAULT_URL = "http://127.0.0.1:8000"
RETRYABLE = (httpx.TransportError, ApiError)


class Replicas:
    def __init__(self, url: str | Sequence[str] | None, api_key: str | None, retry_seconds: float) -> None:
        url = url or os.environ.get("STOKER_URL") or DEFAULT_URL
        self.urls = [one.strip().rstrip("/") for one in (url.split(",") if isinstance(url, str) else url)]
        if bad := [one for one in self.urls if not one.startswith(("http://", "https://"))]:
            raise StokerError(f"Stoker's URL must start with http:// or https:// (got {bad[0]!r}).")
        api_key = (api_key or os.environ.get("STOKER_API_KEY", "")).strip()
        if not (api_key.isascii() and api_key.isprintable()):
            raise StokerError("The API key has characters that no key has.")
        self.headers = {"Authorization": f"Bearer {api_key}"} if api_key else {}
        self.retry_seconds = retry_seconds
        self.current = 0


class Tries:
    """The tries of one request or stream."""

    def __init__(self, replicas: Replicas, seconds: float | None = None) -> None:
        self._seconds = replicas.retry_seconds if seconds is None else seconds
        self._replicas = replicas
        self._index = replicas.current
        self._failing_since: float | None = None
        self._failures = 0

    @property
    def url(self) -> str:
        return self._replicas.urls[self._index]

    @property
    def repeated(self) -> bool:
        return self._failures > 0

    def succeeded(self) -> None:
        self._failing_since = None
        self._failures = 0

    def pause_after(self, error: Exception) -> float:
        """Seconds to sleep before the next try. Raises if there should be none."""
        if isinstance(error, ApiError) and error.status not in (429, 502, 503, 504):
            raise error
        replicas = self._replicas
        now = time.monotonic()
        self._failing_since = self._failing_since or now
        self._failures += 1
        replicas.current = self._index = (self._index + 1) % len(replicas.urls)
        if self._failures < len(replicas.urls):
            return 0
        if (left := self._failing_since + self._seconds - now) > 0:
            backoff = min(2, 0.02 * 2 ** min(self._failures, 10)) * random.uniform(0.5, 1)
            return min(left, max(backoff, error.retry_after if isinstance(error, ApiError) else 0))
        if isinstance(error, ApiError):
            raise error
        cause = str(error) or type(error).__name__
        raise Unreachable(f"Cannot reach Stoker at {', '.join(replicas.urls)}: {cause}") from error


def check(response: httpx.Response) -> None:
    """Raise `ApiError` unless the response, whose body has been read, is a success."""
    if response.is_success:
        return
    try:
        error = ErrorResponse.model_validate(loads(response.content)).error
    except ValueError:
        message = f"{response.url} answered {response.status_code} {response.reason_phrase}."
        error = Error(code="unexpected_answer", message=message, type="server_error")
    after = response.headers.get("Retry-After", "")
    raise ApiError(response.status_code, error, float(after) if after.isdigit() else 0)
