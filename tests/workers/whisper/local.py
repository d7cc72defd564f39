"""Stand-ins for running parts of a transcription in the test's own process."""

import contextlib
import copy

from stoker_schemas.codec import dumps, loads
from stoker_schemas.events import fold
from stoker_schemas.whisper import WhisperInput
from stoker_workers.whisper.vad import FRAME


class Loudness:
    """Takes a loud frame for speech, so that a test can lay pauses out exactly."""

    def probabilities(self, block, before):
        return block[::FRAME]


class LocalWork:
    id, tenant, kind = "local", "default", "whisper"

    def __init__(self, path, result=None, checkpoint=None, **options):
        self.input = WhisperInput(file_id="file", **options)
        self._path, self.result, self.checkpoint = path, result, checkpoint
        self.warnings, self.states = {}, []

    def report(self, update, checkpoint=None):
        self.result, self.checkpoint = fold(self.result, loads(dumps(update))), loads(dumps(checkpoint))
        self.states.append((copy.deepcopy(self.result), self.checkpoint))

    def alive(self):
        pass

    def warn(self, code, message):
        self.warnings[code] = message

    @contextlib.asynccontextmanager
    async def file(self, _):
        yield self._path
