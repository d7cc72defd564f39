"""The clients as a type checker sees them. Generated from the schemas by `make reference`.

The first overload that fits is taken, so their order matters:

1. A known kind with its own options, or its input class.
2. A known kind with any other dict literal, which is a mistake. Without this, it would pass as one of those below.
   A literal fits `dict[Hashable, Any]` and a variable does not, since a dict's key type is invariant.
3. A known kind with a mapping whose keys are not known to the type checker.
4. Any kind.
"""

# mypy: disable-error-code="overload-overlap"

from collections.abc import Hashable
from typing import Any, Literal, Unpack, overload

from typing_extensions import deprecated

from stoker import async_client, client
from stoker.calls import Input, SubmitOptions
from stoker.options import (
    BeamOptions,
    EmbedOptions,
    GenerationOptions,
    ImageOptions,
    InspectOptions,
    RerankOptions,
    SpeechOptions,
    WhisperOptions,
)
from stoker_schemas.beam import BeamInput, BeamResult
from stoker_schemas.embed import EmbedInput, EmbedResult
from stoker_schemas.generation import GenerationInput, GenerationResult
from stoker_schemas.image import ImageInput, ImageResult
from stoker_schemas.inspect import InspectInput, InspectResult
from stoker_schemas.jobs import Job
from stoker_schemas.rerank import RerankInput, RerankResult
from stoker_schemas.speech import SpeechInput, SpeechResult
from stoker_schemas.whisper import WhisperInput, WhisperResult

class WrongOptions:
    """An option is misspelt, missing or of the wrong type. To see which, annotate the dict from `stoker.options`."""

class Stoker(client.Stoker):
    @overload
    def submit(
        self, kind: Literal["generation"], input: GenerationOptions | GenerationInput, **options: Unpack[SubmitOptions]
    ) -> Job[GenerationResult]: ...
    @overload
    def submit(
        self, kind: Literal["beam"], input: BeamOptions | BeamInput, **options: Unpack[SubmitOptions]
    ) -> Job[BeamResult]: ...
    @overload
    def submit(
        self, kind: Literal["whisper"], input: WhisperOptions | WhisperInput, **options: Unpack[SubmitOptions]
    ) -> Job[WhisperResult]: ...
    @overload
    def submit(
        self, kind: Literal["image"], input: ImageOptions | ImageInput, **options: Unpack[SubmitOptions]
    ) -> Job[ImageResult]: ...
    @overload
    def submit(
        self, kind: Literal["embed"], input: EmbedOptions | EmbedInput, **options: Unpack[SubmitOptions]
    ) -> Job[EmbedResult]: ...
    @overload
    def submit(
        self, kind: Literal["speech"], input: SpeechOptions | SpeechInput, **options: Unpack[SubmitOptions]
    ) -> Job[SpeechResult]: ...
    @overload
    def submit(
        self, kind: Literal["rerank"], input: RerankOptions | RerankInput, **options: Unpack[SubmitOptions]
    ) -> Job[RerankResult]: ...
    @overload
    def submit(
        self, kind: Literal["inspect"], input: InspectOptions | InspectInput, **options: Unpack[SubmitOptions]
    ) -> Job[InspectResult]: ...
    @overload
    @deprecated("An option is misspelt, missing or of the wrong type.")
    def submit(
        self,
        kind: Literal["generation", "beam", "whisper", "image", "embed", "speech", "rerank", "inspect"],
        input: dict[Hashable, Any],
        **options: Unpack[SubmitOptions],
    ) -> WrongOptions: ...
    @overload
    def submit(
        self, kind: Literal["generation"], input: Input, **options: Unpack[SubmitOptions]
    ) -> Job[GenerationResult]: ...
    @overload
    def submit(self, kind: Literal["beam"], input: Input, **options: Unpack[SubmitOptions]) -> Job[BeamResult]: ...
    @overload
    def submit(
        self, kind: Literal["whisper"], input: Input, **options: Unpack[SubmitOptions]
    ) -> Job[WhisperResult]: ...
    @overload
    def submit(self, kind: Literal["image"], input: Input, **options: Unpack[SubmitOptions]) -> Job[ImageResult]: ...
    @overload
    def submit(self, kind: Literal["embed"], input: Input, **options: Unpack[SubmitOptions]) -> Job[EmbedResult]: ...
    @overload
    def submit(self, kind: Literal["custom"], input: Input, **options: Unpack[SubmitOptions]) -> Job: ...
    @overload
    def submit(self, kind: Literal["speech"], input: Input, **options: Unpack[SubmitOptions]) -> Job[SpeechResult]: ...
    @overload
    def submit(self, kind: Literal["rerank"], input: Input, **options: Unpack[SubmitOptions]) -> Job[RerankResult]: ...
    @overload
    def submit(
        self, kind: Literal["inspect"], input: Input, **options: Unpack[SubmitOptions]
    ) -> Job[InspectResult]: ...
    @overload
    def submit(self, kind: str, input: Input, **options: Unpack[SubmitOptions]) -> Job: ...
    @overload
    def run(
        self, kind: Literal["generation"], input: GenerationOptions | GenerationInput, **options: Unpack[SubmitOptions]
    ) -> Job[GenerationResult]: ...
    @overload
    def run(
        self, kind: Literal["beam"], input: BeamOptions | BeamInput, **options: Unpack[SubmitOptions]
    ) -> Job[BeamResult]: ...
    @overload
    def run(
        self, kind: Literal["whisper"], input: WhisperOptions | WhisperInput, **options: Unpack[SubmitOptions]
    ) -> Job[WhisperResult]: ...
    @overload
    def run(
        self, kind: Literal["image"], input: ImageOptions | ImageInput, **options: Unpack[SubmitOptions]
    ) -> Job[ImageResult]: ...
    @overload
    def run(
        self, kind: Literal["embed"], input: EmbedOptions | EmbedInput, **options: Unpack[SubmitOptions]
    ) -> Job[EmbedResult]: ...
    @overload
    def run(
        self, kind: Literal["speech"], input: SpeechOptions | SpeechInput, **options: Unpack[SubmitOptions]
    ) -> Job[SpeechResult]: ...
    @overload
    def run(
        self, kind: Literal["rerank"], input: RerankOptions | RerankInput, **options: Unpack[SubmitOptions]
    ) -> Job[RerankResult]: ...
    @overload
    def run(
        self, kind: Literal["inspect"], input: InspectOptions | InspectInput, **options: Unpack[SubmitOptions]
    ) -> Job[InspectResult]: ...
    @overload
    @deprecated("An option is misspelt, missing or of the wrong type.")
    def run(
        self,
        kind: Literal["generation", "beam", "whisper", "image", "embed", "speech", "rerank", "inspect"],
        input: dict[Hashable, Any],
        **options: Unpack[SubmitOptions],
    ) -> WrongOptions: ...
    @overload
    def run(
        self, kind: Literal["generation"], input: Input, **options: Unpack[SubmitOptions]
    ) -> Job[GenerationResult]: ...
    @overload
    def run(self, kind: Literal["beam"], input: Input, **options: Unpack[SubmitOptions]) -> Job[BeamResult]: ...
    @overload
    def run(self, kind: Literal["whisper"], input: Input, **options: Unpack[SubmitOptions]) -> Job[WhisperResult]: ...
    @overload
    def run(self, kind: Literal["image"], input: Input, **options: Unpack[SubmitOptions]) -> Job[ImageResult]: ...
    @overload
    def run(self, kind: Literal["embed"], input: Input, **options: Unpack[SubmitOptions]) -> Job[EmbedResult]: ...
    @overload
    def run(self, kind: Literal["custom"], input: Input, **options: Unpack[SubmitOptions]) -> Job: ...
    @overload
    def run(self, kind: Literal["speech"], input: Input, **options: Unpack[SubmitOptions]) -> Job[SpeechResult]: ...
    @overload
    def run(self, kind: Literal["rerank"], input: Input, **options: Unpack[SubmitOptions]) -> Job[RerankResult]: ...
    @overload
    def run(self, kind: Literal["inspect"], input: Input, **options: Unpack[SubmitOptions]) -> Job[InspectResult]: ...
    @overload
    def run(self, kind: str, input: Input, **options: Unpack[SubmitOptions]) -> Job: ...

class AsyncStoker(async_client.AsyncStoker):
    @overload
    async def submit(
        self, kind: Literal["generation"], input: GenerationOptions | GenerationInput, **options: Unpack[SubmitOptions]
    ) -> Job[GenerationResult]: ...
    @overload
    async def submit(
        self, kind: Literal["beam"], input: BeamOptions | BeamInput, **options: Unpack[SubmitOptions]
    ) -> Job[BeamResult]: ...
    @overload
    async def submit(
        self, kind: Literal["whisper"], input: WhisperOptions | WhisperInput, **options: Unpack[SubmitOptions]
    ) -> Job[WhisperResult]: ...
    @overload
    async def submit(
        self, kind: Literal["image"], input: ImageOptions | ImageInput, **options: Unpack[SubmitOptions]
    ) -> Job[ImageResult]: ...
    @overload
    async def submit(
        self, kind: Literal["embed"], input: EmbedOptions | EmbedInput, **options: Unpack[SubmitOptions]
    ) -> Job[EmbedResult]: ...
    @overload
    async def submit(
        self, kind: Literal["speech"], input: SpeechOptions | SpeechInput, **options: Unpack[SubmitOptions]
    ) -> Job[SpeechResult]: ...
    @overload
    async def submit(
        self, kind: Literal["rerank"], input: RerankOptions | RerankInput, **options: Unpack[SubmitOptions]
    ) -> Job[RerankResult]: ...
    @overload
    async def submit(
        self, kind: Literal["inspect"], input: InspectOptions | InspectInput, **options: Unpack[SubmitOptions]
    ) -> Job[InspectResult]: ...
    @overload
    @deprecated("An option is misspelt, missing or of the wrong type.")
    async def submit(
        self,
        kind: Literal["generation", "beam", "whisper", "image", "embed", "speech", "rerank", "inspect"],
        input: dict[Hashable, Any],
        **options: Unpack[SubmitOptions],
    ) -> WrongOptions: ...
    @overload
    async def submit(
        self, kind: Literal["generation"], input: Input, **options: Unpack[SubmitOptions]
    ) -> Job[GenerationResult]: ...
    @overload
    async def submit(
        self, kind: Literal["beam"], input: Input, **options: Unpack[SubmitOptions]
    ) -> Job[BeamResult]: ...
    @overload
    async def submit(
        self, kind: Literal["whisper"], input: Input, **options: Unpack[SubmitOptions]
    ) -> Job[WhisperResult]: ...
    @overload
    async def submit(
        self, kind: Literal["image"], input: Input, **options: Unpack[SubmitOptions]
    ) -> Job[ImageResult]: ...
    @overload
    async def submit(
        self, kind: Literal["embed"], input: Input, **options: Unpack[SubmitOptions]
    ) -> Job[EmbedResult]: ...
    @overload
    async def submit(self, kind: Literal["custom"], input: Input, **options: Unpack[SubmitOptions]) -> Job: ...
    @overload
    async def submit(
        self, kind: Literal["speech"], input: Input, **options: Unpack[SubmitOptions]
    ) -> Job[SpeechResult]: ...
    @overload
    async def submit(
        self, kind: Literal["rerank"], input: Input, **options: Unpack[SubmitOptions]
    ) -> Job[RerankResult]: ...
    @overload
    async def submit(
        self, kind: Literal["inspect"], input: Input, **options: Unpack[SubmitOptions]
    ) -> Job[InspectResult]: ...
    @overload
    async def submit(self, kind: str, input: Input, **options: Unpack[SubmitOptions]) -> Job: ...
    @overload
    async def run(
        self, kind: Literal["generation"], input: GenerationOptions | GenerationInput, **options: Unpack[SubmitOptions]
    ) -> Job[GenerationResult]: ...
    @overload
    async def run(
        self, kind: Literal["beam"], input: BeamOptions | BeamInput, **options: Unpack[SubmitOptions]
    ) -> Job[BeamResult]: ...
    @overload
    async def run(
        self, kind: Literal["whisper"], input: WhisperOptions | WhisperInput, **options: Unpack[SubmitOptions]
    ) -> Job[WhisperResult]: ...
    @overload
    async def run(
        self, kind: Literal["image"], input: ImageOptions | ImageInput, **options: Unpack[SubmitOptions]
    ) -> Job[ImageResult]: ...
    @overload
    async def run(
        self, kind: Literal["embed"], input: EmbedOptions | EmbedInput, **options: Unpack[SubmitOptions]
    ) -> Job[EmbedResult]: ...
    @overload
    async def run(
        self, kind: Literal["speech"], input: SpeechOptions | SpeechInput, **options: Unpack[SubmitOptions]
    ) -> Job[SpeechResult]: ...
    @overload
    async def run(
        self, kind: Literal["rerank"], input: RerankOptions | RerankInput, **options: Unpack[SubmitOptions]
    ) -> Job[RerankResult]: ...
    @overload
    async def run(
        self, kind: Literal["inspect"], input: InspectOptions | InspectInput, **options: Unpack[SubmitOptions]
    ) -> Job[InspectResult]: ...
    @overload
    @deprecated("An option is misspelt, missing or of the wrong type.")
    async def run(
        self,
        kind: Literal["generation", "beam", "whisper", "image", "embed", "speech", "rerank", "inspect"],
        input: dict[Hashable, Any],
        **options: Unpack[SubmitOptions],
    ) -> WrongOptions: ...
    @overload
    async def run(
        self, kind: Literal["generation"], input: Input, **options: Unpack[SubmitOptions]
    ) -> Job[GenerationResult]: ...
    @overload
    async def run(self, kind: Literal["beam"], input: Input, **options: Unpack[SubmitOptions]) -> Job[BeamResult]: ...
    @overload
    async def run(
        self, kind: Literal["whisper"], input: Input, **options: Unpack[SubmitOptions]
    ) -> Job[WhisperResult]: ...
    @overload
    async def run(self, kind: Literal["image"], input: Input, **options: Unpack[SubmitOptions]) -> Job[ImageResult]: ...
    @overload
    async def run(self, kind: Literal["embed"], input: Input, **options: Unpack[SubmitOptions]) -> Job[EmbedResult]: ...
    @overload
    async def run(self, kind: Literal["custom"], input: Input, **options: Unpack[SubmitOptions]) -> Job: ...
    @overload
    async def run(
        self, kind: Literal["speech"], input: Input, **options: Unpack[SubmitOptions]
    ) -> Job[SpeechResult]: ...
    @overload
    async def run(
        self, kind: Literal["rerank"], input: Input, **options: Unpack[SubmitOptions]
    ) -> Job[RerankResult]: ...
    @overload
    async def run(
        self, kind: Literal["inspect"], input: Input, **options: Unpack[SubmitOptions]
    ) -> Job[InspectResult]: ...
    @overload
    async def run(self, kind: str, input: Input, **options: Unpack[SubmitOptions]) -> Job: ...
