"""Keeps vLLM quiet, but for its start-up warnings and why its engine died. Both are logged in another process."""

import json
import logging
import os
import shutil
import tempfile
from pathlib import Path

log = logging.getLogger(__name__)

QUIET_TORCH = {"TORCH_CPP_LOG_LEVEL": "ERROR", "TORCH_LOGS": "-torch.utils.cpp_extension,-torch._library.triton"}
_QUIET = {"PYTHONWARNINGS": "ignore"} | QUIET_TORCH
# These follow from Stoker's own settings, or are about parts of vLLM that it does not use.
_EXPECTED = (
    "The global random seed is set",
    "Enforce eager set",
    "TORCH_COMPILE_DISABLE is set",
    "Inductor compilation was disabled",
    "Using custom scheduler class",
    "Attempted to load weight",
    "Model does not support mm_device_do_normalize",
    # Every start on a CPU has these.
    "Triton is not installed. triton-cpu",
    "Model Runner V2 requires Triton",
    "libtcmalloc is not found",
    "libiomp is not found",
    "CPU backend doesn't allow",
    "OMP_NUM_THREADS=",
)


class EngineLog:
    """Create it before vLLM is used."""

    def __init__(self, debug: bool) -> None:
        self._folder = Path(tempfile.mkdtemp(prefix="stoker-engine-"))
        self._causes = self._folder / "causes"
        self._warnings = self._folder / "warnings"
        if not debug:
            self._warnings.touch()
        handlers = {
            "console": {"class": "logging.StreamHandler", "level": "INFO" if debug else "ERROR"},
            "causes": {"()": f"{__name__}.Causes", "path": str(self._causes), "level": "ERROR"},
            "warnings": {"()": f"{__name__}.Warnings", "path": str(self._warnings), "level": "WARNING"},
        }
        loggers = {"vllm": {"handlers": list(handlers), "level": "INFO", "propagate": False}}
        config = {"version": 1, "disable_existing_loggers": False, "handlers": handlers, "loggers": loggers}
        (self._folder / "logging.json").write_text(json.dumps(config))
        os.environ["VLLM_LOGGING_CONFIG_PATH"] = str(self._folder / "logging.json")
        if not debug:
            # Some of its lines are written during the import, before it reads that file.
            logging.getLogger("vllm").setLevel(logging.ERROR)
            for name, value in _QUIET.items():
                os.environ.setdefault(name, value)

    def cause(self) -> str | None:
        """The first exception that any of the engine's processes logged."""
        return json.loads(self._causes.read_text().splitlines()[0]) if self._causes.exists() else None

    def relay_warnings(self) -> None:
        """Those from the start, such as of a slower path that vLLM fell back to. Later ones could quote a prompt."""
        if self._warnings.exists():
            for message in dict.fromkeys(map(json.loads, self._warnings.read_text().splitlines())):
                if not message.startswith(_EXPECTED):
                    log.warning("vLLM: %s", message)
            self._warnings.unlink()

    def forget(self) -> None:
        self._causes.unlink(missing_ok=True)

    def close(self) -> None:
        shutil.rmtree(self._folder, ignore_errors=True)


class Causes(logging.Handler):
    def __init__(self, path: str) -> None:
        super().__init__()
        self._path = Path(path)

    def emit(self, record: logging.LogRecord) -> None:
        error = record.exc_info[1] if record.exc_info else None
        if error and type(error).__name__ != "EngineDeadError" and self._path.parent.exists():
            with self._path.open("a") as file:
                print(json.dumps(f"{type(error).__name__}: {error}"), file=file)


class Warnings(logging.Handler):
    """Writes for as long as its file exists."""

    def __init__(self, path: str) -> None:
        super().__init__()
        self._path = Path(path)

    def emit(self, record: logging.LogRecord) -> None:
        if record.levelno == logging.WARNING and self._path.exists():
            with self._path.open("a") as file:
                print(json.dumps(record.getMessage()), file=file)
