"""Log lines, as text for people or as JSON for collectors."""

import logging
import traceback
from datetime import UTC, datetime

from stoker_schemas.codec import dumps
from stoker_schemas.config import Settings

_VERBOSE_LOGGERS = ("alembic", "httpcore", "httpx", "httpx2", "kombu", "uvicorn", "websockets")
_FIELDS = ("job_id", "tenant", "model", "worker", "attempt", "reason", "seconds")


class _JsonLines(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "message": record.getMessage(),
        } | {name: getattr(record, name) for name in _FIELDS if hasattr(record, name)}
        return dumps(line | {"exception": self.formatException(record.exc_info)} if record.exc_info else line)


def set_up_logging(settings: Settings) -> None:
    level = settings.log_level
    logging.basicConfig(level=level.upper(), format="%(asctime)s %(levelname)-7s %(message)s", datefmt="%H:%M:%S")
    logging.captureWarnings(True)
    if settings.log_format == "json":
        logging.root.handlers[0].setFormatter(_JsonLines())
    # Even when debugging: below this they log URLs, which hold tokens.
    for name in _VERBOSE_LOGGERS:
        logging.getLogger(name).setLevel(logging.WARNING)
    # Celery warns with a traceback of each lost connection, which `RedisConnection` reports in a line.
    logging.getLogger("celery").setLevel(logging.INFO if level == "debug" else logging.ERROR)


def without_message(error: BaseException) -> str:
    """An exception's type and frames. Its message could quote a prompt."""
    return f"{type(error).__name__}, at\n{''.join(traceback.format_tb(error.__traceback__)).rstrip()}"
