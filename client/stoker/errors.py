"""What the SDK raises. A job that fails is not an exception: it comes back with its `error`."""

from stoker_schemas.errors import Error
from stoker_schemas.jobs import Job


class StokerError(Exception):
    pass


class ApiError(StokerError):
    """The API refused a request."""

    def __init__(self, status: int, error: Error, retry_after: float = 0) -> None:
        super().__init__(error.message)
        self.status = status
        self.code = error.code
        self.param = error.param
        self.retry_after = retry_after
        self._error = error

    def __reduce__(self) -> tuple[type, tuple[int, Error, float]]:
        """A process pool pickles what its task raises."""
        return type(self), (self.status, self._error, self.retry_after)


class Unreachable(StokerError):
    """No API answered within `retry_seconds`."""


class WaitTimeout(StokerError, TimeoutError):
    """The job did not end in time. It goes on."""

    def __init__(self, job: Job) -> None:
        super().__init__(f"Job {job.id} is still {job.status}.")
        self.job = job

    def __reduce__(self) -> tuple[type, tuple[Job]]:
        return type(self), (self.job,)
