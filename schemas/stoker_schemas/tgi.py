"""The bodies of Text Generation Inference's routes. Ranges are checked where they become a job's input."""

from typing import Annotated, Any, Literal

from pydantic import Field

from stoker_schemas.base import Answer, Request
from stoker_schemas.unions import any_form


class TgiGrammar(Request):
    type: Literal["json", "json_schema", "regex"]
    value: Annotated[str | dict[str, Any], any_form]


class TgiParameters(Request):
    adapter_id: str | None = None
    best_of: int = Field(1, ge=1)
    decoder_input_details: bool = False
    details: bool = False
    do_sample: bool = False
    frequency_penalty: float | None = None
    grammar: TgiGrammar | None = None
    max_new_tokens: int = 100
    repetition_penalty: float | None = None
    return_full_text: bool = False
    seed: int | None = None
    stop: list[str] = []
    temperature: float | None = Field(None, gt=0)
    top_k: int | None = Field(None, gt=0)
    top_n_tokens: int = 0
    top_p: float | None = None
    truncate: int | None = None
    typical_p: float | None = None
    watermark: bool = False


class TgiRequest(Request):
    inputs: str
    parameters: TgiParameters = Field(default_factory=lambda: TgiParameters(do_sample=True))
    """TGI samples when there are none at all."""
    stream: bool = False
    """For `POST /`. On the other routes, the path decides."""


class TgiError(Answer):
    error: str
    error_type: str | None = None


class TgiInfo(Answer):
    model_id: str
    model_sha: str | None
    model_dtype: str | None
    model_device_type: str | None
    model_pipeline_tag: str
    max_best_of: int
    max_concurrent_requests: int
    """The slots of `max_workers` workers. More requests wait in the queue."""
    max_input_length: int | None
    max_input_tokens: int | None
    max_total_tokens: int | None
    max_batch_total_tokens: int | None
    """What one worker's KV cache holds."""
    max_stop_sequences: int
    version: str
    sha: str | None
    docker_label: str | None
    router: str = "stoker"
    max_waiting_tokens: int = 0
    """vLLM admits waiting jobs at every step. This and the next two are for clients that require them."""
    waiting_served_ratio: float = 0
    validation_workers: int = 1
