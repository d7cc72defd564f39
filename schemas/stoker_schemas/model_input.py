"""What a text model is given to read, whether it then writes or is only inspected."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from stoker_schemas.base import Label, refuse
from stoker_schemas.errors import Code, refused_option
from stoker_schemas.facts import ModelLimits
from stoker_schemas.prompts import PromptInput

TokenId = Annotated[int, Field(ge=0, lt=2**31)]
TokenCount = Annotated[int, Field(ge=0, lt=2**31)]


class ModelInput(PromptInput):
    token_ids: list[TokenId] | None = Field(None, min_length=1)
    """A prompt that is already tokenized."""
    truncate: TokenCount | None = Field(None, ge=1)
    """Keep only the last N tokens of the prompt, or for an encoder-decoder model, the first."""
    adapter: Label | None = None
    """One of the LoRA adapters in the model's config."""

    @model_validator(mode="after")
    def _keeps_images_whole(self) -> Self:
        if self.truncate and self.images():
            raise refuse("truncate", "Cannot be combined with images.")
        return self

    def token_fields(self) -> dict[str, list[int]]:
        """Every option that names tokens, which must all be in the vocabulary."""
        return {"token_ids": self.token_ids or []}

    def prompt_cost(self) -> float:
        """In written tokens. A prompt's token is a tenth of one, and about four characters."""
        prompt = len(self.token_ids or ()) + sum(map(len, self.prompt_texts())) / 4 + 1000 * len(self.images())
        return min(prompt, self.truncate or prompt) / 10

    def check(self, limits: ModelLimits) -> None:
        for name, ids in self.token_fields().items():
            if limits.vocab_size and ids and max(ids) >= limits.vocab_size:
                reason = f"Token ids must be below the vocabulary's size, {limits.vocab_size} (got {max(ids)})."
                raise refused_option(name, reason)
        if limits.chat_template is False and self.templated:
            name = "messages" if self.messages else "apply_chat_template"
            raise refused_option(name, "This model has no chat template. Send a plain prompt.", Code.UNSUPPORTED)
        if limits.max_images is not None and (count := len(self.images())) > limits.max_images:
            takes = f"at most {limits.max_images} images (got {count})" if limits.max_images else "no images"
            raise refused_option("messages", f"This model takes {takes}.", Code.UNSUPPORTED)
        limits.check_adapter(self.adapter)
        self.check_length(len(self.token_ids or [0]), limits)
