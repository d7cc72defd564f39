"""Takes reasoning and tool calls out of an output as it is written."""

import logging
import secrets
from collections.abc import Callable
from functools import partial
from typing import Any

from stoker_schemas.base import suggestion
from stoker_schemas.codec import Json
from stoker_schemas.config_loader import ConfigError
from stoker_schemas.errors import Code, refused_option
from stoker_schemas.generation import GenerationInput
from stoker_schemas.model_config import ModelConfig
from stoker_schemas.tools import extend_calls
from stoker_workers.text import families, harmony, mistral
from stoker_workers.text.json_calls import JsonCallParser
from stoker_workers.text.pieces import CallPiece, Piece
from stoker_workers.text.vocabulary import Vocabulary

log = logging.getLogger(__name__)

OFF = "none"
_HARMONY_TOOLS, _HARMONY_REASONING, _JSON_TOOLS = "openai", "openai_gptoss", "llama3_json"
# We parse these ourselves, and take only the structure of their calls from vLLM, which has it under these names.
_STRUCTURES = {_HARMONY_TOOLS: "harmony", _JSON_TOOLS: "llama"}

Parse = Callable[[str, int, bool], Piece]
"""Takes a token's text, the token, and whether it is the last."""


class Parsers:
    """Those of one model: the ones in its config, or else the ones that its checkpoint calls for."""

    def __init__(self, config: ModelConfig, vocabulary: Vocabulary) -> None:
        self.vocabulary = vocabulary
        self.model_config: Any = None
        self.tool_parser: str | None = None
        self.reasoning_parser: str | None = None
        self._tokenizer: Any = None
        self._use(*_configured(config))
        # One at a time, so that a choice that does not fit costs only itself.
        if not config.tool_parser and (name := families.tool_parser_of(vocabulary)):
            self._try(name, self.reasoning_parser)
        # The engine builds a reasoning parser too, from its own tokenizer.
        may_reason = not config.reasoning_parser and not config.engine.get("skip_tokenizer_init")
        if may_reason and (name := families.reasoning_parser_of(vocabulary)):
            self._try(self.tool_parser, name)
        template = vocabulary.template
        if template and self.tool_parser == _JSON_TOOLS:
            template.tools_in_text = not families.shows_offered_tools(template)
        if self.tool_parser and not (template and template.shows_tools):
            raise ConfigError("tool_parser needs a chat template that shows the model its tools. Set chat_template.")

    @property
    def reasons(self) -> bool:
        return bool(self.reasoning_parser)

    @property
    def is_harmony(self) -> bool:
        return self.tool_parser == _HARMONY_TOOLS or self.reasoning_parser == _HARMONY_REASONING

    def engine_arguments(self) -> dict[str, str]:
        """With a reasoning parser, the engine holds a structure back until the reasoning has ended."""
        if self.reasoning_parser in (None, _HARMONY_REASONING, "mistral"):
            return {}
        return {"reasoning_parser": str(self.reasoning_parser)}

    def start(self, job: GenerationInput, request: Any) -> tuple[Any, Any]:
        """vLLM's parser for one output, or None if it has no part in it, and the request as the parser has left it."""
        kind = self._kind_for_answers if self._continues_an_answer(job) else self._kind
        if kind is None:
            return None, request
        parser = kind(
            self._tokenizer,
            request.tools,
            chat_template_kwargs=job.chat_template_kwargs,
            model_config=self.model_config,
        )
        return parser, parser.adjust_request(request)

    def _continues_an_answer(self, job: GenerationInput) -> bool:
        """These parsers take an output to start in its reasoning unless the prompt has ended that."""
        if self.reasoning_parser not in ("deepseek_r1", "qwen3") or not (job.continue_final_message and job.messages):
            return False
        return "<think>" not in job.messages[-1].text

    def _try(self, tool_parser: str | None, reasoning_parser: str | None) -> None:
        try:
            self._use(tool_parser, reasoning_parser)
        except Exception as error:
            # The model can still answer, and nobody asked for this parser.
            log.warning("A parser that the checkpoint calls for is not used. %s", error)

    def _use(self, tool_parser: str | None, reasoning_parser: str | None) -> None:
        if (
            tool_parser
            and reasoning_parser
            and (tool_parser == _HARMONY_TOOLS) != (reasoning_parser == _HARMONY_REASONING)
        ):
            raise ConfigError(f"The parsers {tool_parser} and {reasoning_parser} cannot be combined.")
        for_tools = None if tool_parser in _STRUCTURES else tool_parser
        for_reasoning = None if reasoning_parser == _HARMONY_REASONING else reasoning_parser
        self._kind, self._kind_for_answers = self._compose(for_tools, for_reasoning), self._compose(for_tools, None)
        self.tool_parser, self.reasoning_parser = tool_parser, reasoning_parser

    def _compose(self, tool_parser: str | None, reasoning_parser: str | None) -> Any:
        if not (tool_parser or reasoning_parser):
            return None
        from vllm.parser.parser_manager import ParserManager
        from vllm.tokenizers.hf import get_cached_tokenizer

        if self._tokenizer is None:
            self._tokenizer = get_cached_tokenizer(self.vocabulary.tokenizer)
        try:
            return ParserManager.get_parser(
                tool_parser, reasoning_parser, enable_auto_tools=True, tokenizer=self._tokenizer
            )
        except TypeError as error:
            raise ConfigError(f"The parsers do not fit this model: {error.__cause__ or error}") from error


class Parsing:
    """How one job is parsed, and what that asks of its decoding."""

    def __init__(self, parsers: Parsers, job: GenerationInput, prompt: list[int]) -> None:
        self._parsers, self._job, self._prompt = parsers, job, prompt
        # Beside a structured answer, calls need a structure of their own, or the answer's would rule them out.
        self._calls_or_answer = bool(job.structured and job.tools and job.tool_choice == "auto")
        parser, request = parsers.start(job, _request(job, "required" if self._calls_or_answer else None))
        self.form: Json | None = self._calls_form(parser, request) if job.tools else None
        """The structure of the calls, if they are held to one."""
        if job.must_call and not self.form:
            raise refused_option("tool_choice", "This model's tool parser cannot demand a call.", Code.UNSUPPORTED)
        self.frame: Callable[[Json], Json] | None = None
        """Makes the structure of a whole output from that of its answer, where the two differ."""
        if parsers.is_harmony and not harmony.is_in_body(self._open_message()):
            self.frame = harmony.framed
        elif parsers.reasoning_parser == "mistral" and parsers.vocabulary.backend.token_to_id("[THINK]") is not None:
            self.frame = partial(mistral.after_reasoning, backend=parsers.vocabulary.backend)
            self.form = self.form and self.frame(self.form)
        self.skip_special_tokens: bool = request.skip_special_tokens and not parsers.is_harmony
        waits = parser and parser.reasoning_parser and parsers.engine_arguments()
        self.for_engine = {
            "reasoning_ended": request.resolve_reasoning_ended(parser, prompt) if waits else True,
            "reasoning_parser_kwargs": {"chat_template_kwargs": job.chat_template_kwargs},
        }
        """Tells the engine to hold a structure back until the reasoning has ended."""

    def splitter(self, earlier_calls: list[Json]) -> "Splitter":
        parse = self._new_parse()
        if self._job.include_stop and self._job.skip_special_tokens:
            parse = partial(_without_special_end, parse, self._parsers.vocabulary)
        return Splitter(parse, earlier_calls)

    def _new_parse(self) -> Parse:
        job, parsers = self._job, self._parsers
        names = set() if job.tool_choice == "none" else {tool.function.name for tool in job.tools}
        if parsers.is_harmony:
            messages = harmony.HarmonyParser(names, self._open_message())
            return lambda text, _, finished: messages.parse(text, finished)
        parse = _with_vllm(*parsers.start(job, _request(job)), self._prompt)
        if parsers.tool_parser == _JSON_TOOLS and names:
            parse = partial(_with_json_calls, parse, JsonCallParser(names))
        return parse

    def _calls_form(self, parser: Any, request: Any) -> Json | None:
        from vllm.parser.abstract_parser import structured_outputs_to_format
        from vllm.tool_parsers.structural_tag_registry import get_model_structural_tag

        name = self._parsers.tool_parser
        if name == "mistral":
            demanded = self._job.must_call or self._calls_or_answer
            return mistral.calls_form(self._job, demanded, self._parsers.vocabulary.backend)
        if name in _STRUCTURES:
            # Importing it registers the structure of that name.
            import vllm.parser.harmony  # noqa: F401

            tag = get_model_structural_tag(_STRUCTURES[name], request.tools, request.tool_choice, reasoning=False)
            return tag.format.model_dump() if tag else None
        if self._calls_or_answer and parser.tool_parser.supports_required_and_named:
            reason = "This model's tool parser cannot combine it with tools."
            raise refused_option("structured", reason, Code.UNSUPPORTED)
        form = request.structured_outputs and structured_outputs_to_format(request.structured_outputs)
        return form.model_dump() if form else None

    def _open_message(self) -> str:
        backend = self._parsers.vocabulary.backend
        start = backend.token_to_id(harmony.START)
        at = next((at for at in reversed(range(len(self._prompt))) if self._prompt[at] == start), 0)
        return str(backend.decode(self._prompt[at:], False))


class Splitter:
    """Parses one output. It is fed a token at a time, so that a resumed output is split as it was before."""

    def __init__(self, parse: Parse, earlier_calls: list[Json]) -> None:
        self._parse = parse
        self._ids = [call["id"] for call in earlier_calls]
        self._has_text = False
        self.calls: dict[int, Json] = {}

    def feed(self, text: str, token: int, finished: bool) -> Json:
        """The token's share of `text`, `reasoning` and `tool_calls`."""
        piece = self._parse(text, token, finished)
        calls: list[Json] = []
        extend_calls(calls, [self._part(call) for call in piece.calls])
        # So that the order in which it was written can be told from the finished output.
        late_reasoning = piece.reasoning if self._has_text else ""
        self._has_text |= bool(piece.text.strip())
        found = {"reasoning": piece.reasoning, "late_reasoning": late_reasoning, "tool_calls": calls}
        return {"text": piece.text} | {key: value for key, value in found.items() if value}

    def _part(self, piece: CallPiece) -> Json:
        if (call := self.calls.get(piece.index)) is None:
            index = len(self.calls)
            call_id = self._ids[index] if index < len(self._ids) else piece.id or f"call_{secrets.token_hex(12)}"
            call = {"index": index, "id": call_id, "type": "function", "function": {"name": piece.name}}
            self.calls[piece.index] = call
        return call | {"function": call["function"] | {"arguments": piece.arguments}}


def _configured(config: ModelConfig) -> tuple[str | None, str | None]:
    """The tool parser and the reasoning parser that the config names."""
    tool_parser = None if config.tool_parser == OFF else config.tool_parser
    reasoning_parser = None if config.reasoning_parser == OFF else config.reasoning_parser
    if tool_parser or reasoning_parser:
        from vllm.reasoning import ReasoningParserManager
        from vllm.tool_parsers import ToolParserManager

        _check_name("tool_parser", tool_parser, [OFF, *ToolParserManager.list_registered()])
        _check_name("reasoning_parser", reasoning_parser, [OFF, *ReasoningParserManager.list_registered()])
    return tool_parser or None, reasoning_parser or None


def _check_name(setting: str, name: str | None, known: list[str]) -> None:
    if name and name not in known:
        raise ConfigError(f"{setting} must be one of {', '.join(known)} (got {name!r}).{suggestion(name, known)}")


def _request(job: GenerationInput, tool_choice: str | None = None) -> Any:
    """The job as the chat request that vLLM's parsers want to see."""
    from vllm.entrypoints.openai.chat_completion.protocol import ChatCompletionRequest

    tools = [tool.model_dump(exclude_none=True) for tool in job.tools]
    for dumped, tool in zip(tools, job.tools, strict=True):
        dumped["function"]["strict"] = job.is_strict(tool)
    offer = {"tools": tools, "tool_choice": tool_choice or job.model_dump(include={"tool_choice"})["tool_choice"]}
    return ChatCompletionRequest(
        messages=[],
        chat_template_kwargs=job.chat_template_kwargs,
        skip_special_tokens=job.skip_special_tokens,
        **offer if tools else {},
    )


def _with_vllm(parser: Any, request: Any, prompt: list[int]) -> Parse:
    if parser is None:
        return lambda text, _token, _finished: Piece(text)
    parser.set_prompt_token_ids(prompt)

    def parse(text: str, token: int, finished: bool) -> Piece:
        message = parser.parse_delta(text, [token], request, prompt, finished=finished)
        if message is None:
            return Piece()
        piece = Piece(message.content or "", message.reasoning or "")
        for call in message.tool_calls or []:
            function = call.function.model_dump() if call.function else {}
            name, arguments = function.get("name") or "", function.get("arguments") or ""
            piece.calls.append(CallPiece(call.index, name=name, arguments=arguments, id=call.id))
        return piece

    return parse


def _without_special_end(parse: Parse, vocabulary: Vocabulary, text: str, token: int, finished: bool) -> Piece:
    """Parsers are shown special tokens that the job skips, and would pass end-of-text on as words."""
    is_special_end = finished and token in vocabulary.eos and token in vocabulary.special
    return parse(text.removesuffix(vocabulary.text_of(token)) if is_special_end else text, token, finished)


def _with_json_calls(parse: Parse, calls: JsonCallParser, text: str, token: int, finished: bool) -> Piece:
    before = parse(text, token, finished)
    piece = calls.parse(before.text, finished)
    piece.reasoning = before.reasoning
    return piece
