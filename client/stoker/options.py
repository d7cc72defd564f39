"""Each kind's input as a TypedDict. Generated from the schemas by `make reference`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, Required, TypedDict


class AlternativesDict(TypedDict, total=False):
    type: Required[Literal["or"]]
    """Any one of the elements."""
    elements: Required[
        Sequence[
            ConstStringDict
            | Mapping[str, Any]
            | AnyTextDict
            | RegexDict
            | GrammarDict
            | JsonValueDict
            | ConcatenationDict
            | AlternativesDict
            | TagDict
            | TriggeredTagsDict
            | SeparatedTagsDict
        ]
    ]
    """To choose from."""


class AnyTextDict(TypedDict, total=False):
    type: Required[Literal["any_text"]]
    """Free text. Inside a tag, it runs to the tag's `end`."""
    excludes: Sequence[str] | None
    """Strings that it may not contain."""


class ConcatenationDict(TypedDict, total=False):
    type: Required[Literal["sequence"]]
    """Each element in turn."""
    elements: Required[
        Sequence[
            ConstStringDict
            | Mapping[str, Any]
            | AnyTextDict
            | RegexDict
            | GrammarDict
            | JsonValueDict
            | ConcatenationDict
            | AlternativesDict
            | TagDict
            | TriggeredTagsDict
            | SeparatedTagsDict
        ]
    ]
    """In order."""


class ConstStringDict(TypedDict, total=False):
    type: Required[Literal["const_string"]]
    """Exactly one text."""
    value: Required[str]
    """The text."""


class EarlierFunctionCallDict(TypedDict, total=False):
    name: Required[str]
    """One of `tools`."""
    arguments: Required[str | Mapping[str, Any]]
    """An object, or its JSON."""


class EarlierToolCallDict(TypedDict, total=False):
    index: int | None
    """Its place in the output that it came from."""
    id: str | None
    """What the tool's answer gives as `tool_call_id`."""
    type: Literal["function"] | None
    """The only kind of tool."""
    function: Required[EarlierFunctionCallDict | Mapping[str, Any]]
    """What was called."""


class FunctionDict(TypedDict, total=False):
    name: Required[str]
    """What the model calls it by."""
    description: str | None
    """What it does, and when to use it."""
    parameters: Mapping[str, Any] | None
    """A JSON schema of its arguments."""
    strict: bool | None
    """Hold the arguments to `parameters`. The default is true when `tool_choice` demands a call, if the schema is
    valid."""


class FunctionNameDict(TypedDict, total=False):
    name: Required[str]
    """One of `tools`."""


class GrammarDict(TypedDict, total=False):
    type: Required[Literal["grammar"]]
    """Text that a grammar derives."""
    grammar: Required[str]
    """EBNF in llama.cpp's notation, starting at the rule `root`."""


class JsonValueDict(TypedDict, total=False):
    type: Required[Literal["json_schema", "qwen_xml_parameter"]]
    """A value as JSON, or an object as Qwen's `<parameter=name>value</parameter>` elements."""
    json_schema: Required[Mapping[str, Any]]
    """What the value must be."""


class MessageDict(TypedDict, total=False):
    role: Required[Literal["system", "developer", "user", "assistant", "tool"]]
    """Who speaks."""
    content: str | Sequence[PartDict | Mapping[str, Any]] | None
    """Text, or a list of texts and images. Only a message with `tool_calls` may leave it out."""
    name: str | None
    """Of the speaker, or of the tool that answers."""
    reasoning: str | None
    """What the assistant thought before this turn."""
    tool_calls: Sequence[EarlierToolCallDict | Mapping[str, Any]] | None
    """The calls that the assistant made in this turn."""
    tool_call_id: str | None
    """The call that a `tool` message answers."""


class NamedToolDict(TypedDict, total=False):
    type: Literal["function"] | None
    """The only kind of tool."""
    function: Required[FunctionNameDict | Mapping[str, Any]]
    """The one to call."""


class PartDict(TypedDict, total=False):
    type: Required[Literal["text", "image"]]
    """A `text` part has `text`, and an `image` part has `file_id` or `url`."""
    text: str | None
    """Its words."""
    file_id: str | Path | None
    """An uploaded picture."""
    url: str | None
    """A picture as a base64 `data:` URL. It is stored as a file, and replaced by its `file_id`."""


class RegexDict(TypedDict, total=False):
    type: Required[Literal["regex"]]
    """Text that matches a regular expression."""
    pattern: Required[str]
    """With no lookaround or backreferences."""


class SeparatedTagsDict(TypedDict, total=False):
    tags: Required[Sequence[TagDict | Mapping[str, Any]]]
    """The tags that may appear."""
    at_least_one: bool | None
    """The output starts with a tag."""
    stop_after_first: bool | None
    """Nothing follows the first tag."""
    type: Required[Literal["tags_with_separator"]]
    """Tags, and nothing else."""
    separator: Required[str]
    """What stands between two tags."""


class StructuredDict(TypedDict, total=False):
    json_schema: Mapping[str, Any] | None
    """JSON that this schema accepts. `{}` is any JSON."""
    regex: str | None
    """Text that this matches as a whole."""
    grammar: str | None
    """Text that this EBNF derives from its rule `root`."""
    choice: Sequence[str] | None
    """One of these texts."""
    structural_tag: (
        ConstStringDict
        | Mapping[str, Any]
        | AnyTextDict
        | RegexDict
        | GrammarDict
        | JsonValueDict
        | ConcatenationDict
        | AlternativesDict
        | TagDict
        | TriggeredTagsDict
        | SeparatedTagsDict
        | None
    )
    """A format made of others."""
    compact: bool | None
    """JSON has no whitespace between its parts, which saves tokens."""


class TagDict(TypedDict, total=False):
    type: Literal["tag"] | None
    """Content between two strings."""
    begin: Required[str]
    """What opens it."""
    content: Required[
        ConstStringDict
        | Mapping[str, Any]
        | AnyTextDict
        | RegexDict
        | GrammarDict
        | JsonValueDict
        | ConcatenationDict
        | AlternativesDict
        | TagDict
        | TriggeredTagsDict
        | SeparatedTagsDict
    ]
    """What it holds."""
    end: Required[str]
    """What closes it."""


class ToolDict(TypedDict, total=False):
    type: Literal["function"] | None
    """The only kind of tool."""
    function: Required[FunctionDict | Mapping[str, Any]]
    """Its name and arguments."""


class TriggeredTagsDict(TypedDict, total=False):
    tags: Required[Sequence[TagDict | Mapping[str, Any]]]
    """The tags that may appear."""
    at_least_one: bool | None
    """The output starts with a tag."""
    stop_after_first: bool | None
    """Nothing follows the first tag."""
    type: Required[Literal["triggered_tags"]]
    """Free text, in which a trigger must go on as a tag."""
    triggers: Required[Sequence[str]]
    """Each tag's `begin` starts with exactly one of these."""


class GenerationOptions(TypedDict, total=False):
    prompt: str | None
    """Text to continue. Give exactly one of `prompt`, `messages` and, for a job, `token_ids`."""
    messages: Sequence[MessageDict | Mapping[str, Any]] | None
    """A conversation, rendered with the model's own chat template."""
    apply_chat_template: bool | None
    """Treat `prompt` as a user's turn."""
    continue_final_message: bool | None
    """Go on with the last message instead of opening a new turn."""
    chat_template_kwargs: Mapping[Any, bool | int | float | str] | None
    """Variables for the chat template, such as `enable_thinking`."""
    token_ids: Sequence[int] | None
    """A prompt that is already tokenized."""
    truncate: int | None
    """Keep only the last N tokens of the prompt, or for an encoder-decoder model, the first."""
    adapter: str | None
    """One of the LoRA adapters in the model's config."""
    decoder_prompt: str | None
    """For an encoder-decoder model: how the output begins. The result holds what follows."""
    heal: bool | None
    """The prompt may end inside a word. The model chooses that word's tokens anew, and the output is its rest."""
    max_new_tokens: int | None
    """The default is 256, or what the context leaves."""
    max_length: int | None
    """Counts the prompt too. `max_new_tokens` wins."""
    fill_context: bool | None
    """Go on until the context is full instead of stopping at 256 tokens. `max_new_tokens` then need not fit."""
    min_new_tokens: int | None
    """End-of-text and stop tokens cannot be chosen before this. Stop strings still apply."""
    min_length: int | None
    """Counts the prompt too. `min_new_tokens` wins."""
    stop: str | Sequence[str] | None
    """Strings that end the output."""
    include_stop: bool | None
    """Keep the stop string or stop token in the text."""
    stop_token_ids: Sequence[int] | None
    """Tokens that end the output."""
    eos_token_id: int | Sequence[int] | None
    """Replaces the model's end-of-text tokens."""
    ignore_eos: bool | None
    """Write on past end-of-text."""
    skip_special_tokens: bool | None
    """Leave special tokens out of the text."""
    repetition_penalty: float | None
    """Above 1, discourages tokens that are in the prompt or the output."""
    no_repeat_ngram_size: int | None
    """No run of this many tokens is written twice, or copied from the prompt. 0 allows all."""
    bad_words: Sequence[str] | None
    """Words whose tokens are never written, with or without a space before them. Case matters."""
    bad_words_ids: Sequence[Sequence[int]] | None
    """Runs of tokens that are never completed. As in transformers, end-of-text alone is not one."""
    suppress_tokens: Sequence[int] | None
    """Tokens that are never written."""
    begin_suppress_tokens: Sequence[int] | None
    """Tokens that the output cannot start with. After `forced_bos_token_id`, they apply to the second token."""
    forced_bos_token_id: int | None
    """The output's first token."""
    forced_eos_token_id: int | Sequence[int] | None
    """The last token of an output that reaches its maximum length."""
    do_sample: bool | None
    """Decoding is greedy unless this is true or a sampling option is set."""
    temperature: float | None
    """0 is greedy. Values under 0.01 count as 0.01."""
    top_k: int | None
    """Draw from the K likeliest tokens; 0 for all."""
    top_p: float | None
    """Draw from the likeliest tokens that together have this probability."""
    min_p: float | None
    """Drop tokens less likely than this share of the best one."""
    tfs_z: float | None
    """Tail-free sampling: drop the tail past this share of the sorted probabilities' curvature."""
    typical_p: float | None
    """Draw from the tokens whose surprise is nearest the expected one, up to this probability."""
    min_tokens_to_keep: int | None
    """The fewest tokens that `tfs_z` and `typical_p` leave."""
    mirostat: int | None
    """Version 1 or 2 of Mirostat, which steers the output's surprise in place of the cuts above. 0 is off."""
    mirostat_tau: float | None
    """The surprise to aim for, in bits per token."""
    mirostat_eta: float | None
    """How fast Mirostat corrects itself."""
    seed: int | None
    """Drawn at submit if a sampled job has none. Output i uses seed + i."""
    n: int | None
    """How many outputs to sample."""
    best_of: int | None
    """Sample this many, and return the `n` with the highest mean log-probability. The text comes at the end."""
    repeat_last_n: int | None
    """`repetition_penalty` looks at this many tokens; -1 for all."""
    penalize_newline: bool | None
    """Whether `repetition_penalty` applies to the newline token."""
    frequency_penalty: float | None
    """Taken from a token's logit for each time that it is in the output."""
    presence_penalty: float | None
    """Taken from a token's logit once it is in the output."""
    logit_bias: Mapping[Any, float] | None
    """Added to the logits of these token ids."""
    watermark: bool | None
    """Favour a keyed half of the vocabulary at each step, so that `stoker watermark` can recognise the text."""
    guidance_scale: float | None
    """Classifier-free guidance. Above 1, favours what the prompt makes likelier than `negative_prompt` does."""
    negative_prompt: str | None
    """What to steer away from. In a chat it is the user's only turn. The default is the prompt's last token."""
    num_assistant_tokens: int | None
    """With speculative decoding, the most tokens to guess in a step. The default and the limit are the model's."""
    assistant_confidence_threshold: float | None
    """A draft ends with the first token that the draft model finds less likely than this."""
    max_ngram_size: int | None
    """With n-gram lookup, the most tokens to match. The default and the limit are the model's."""
    pruning_ratio: int | None
    """The percentage of each picture's tokens to drop. Those that stay are unlike each other, and bear on the text."""
    relevance_weight: float | None
    """How much it counts in pruning that a token bears on the text. With 0, only diversity counts."""
    structured: StructuredDict | Mapping[str, Any] | None
    """Hold the output to a JSON schema, a regular expression, a grammar, a choice or a structural tag."""
    tools: Sequence[ToolDict | Mapping[str, Any]] | None
    """Functions that the model may call. Needs a model with a `tool_parser`."""
    tool_choice: Literal["auto", "none", "required"] | NamedToolDict | Mapping[str, Any] | None
    """Whether the model may, may not or must call a tool, or the tool that it must call."""
    extra: Mapping[str, Any] | None
    """Passed to the model's own logits processors, stopping rules and output parsers."""
    echo: bool | None
    """Start each output's text with the prompt."""
    logprobs: int | None
    """Return each token's log-probability, before any penalty, with this many alternatives."""
    prompt_logprobs: int | None
    """The same for the prompt's tokens, as the result's `prompt_tokens`."""


class BeamOptions(TypedDict, total=False):
    prompt: str | None
    """Text to continue. Give exactly one of `prompt`, `messages` and, for a job, `token_ids`."""
    messages: Sequence[MessageDict | Mapping[str, Any]] | None
    """A conversation, rendered with the model's own chat template."""
    apply_chat_template: bool | None
    """Treat `prompt` as a user's turn."""
    continue_final_message: bool | None
    """Go on with the last message instead of opening a new turn."""
    chat_template_kwargs: Mapping[Any, bool | int | float | str] | None
    """Variables for the chat template, such as `enable_thinking`."""
    token_ids: Sequence[int] | None
    """A prompt that is already tokenized."""
    truncate: int | None
    """Keep only the last N tokens of the prompt, or for an encoder-decoder model, the first."""
    adapter: str | None
    """One of the LoRA adapters in the model's config."""
    decoder_prompt: str | None
    """For an encoder-decoder model: how the output begins. The result holds what follows."""
    heal: bool | None
    """The prompt may end inside a word. The model chooses that word's tokens anew, and the output is its rest."""
    max_new_tokens: int | None
    """The default is 256, or what the context leaves."""
    max_length: int | None
    """Counts the prompt too. `max_new_tokens` wins."""
    fill_context: bool | None
    """Go on until the context is full instead of stopping at 256 tokens. `max_new_tokens` then need not fit."""
    min_new_tokens: int | None
    """End-of-text and stop tokens cannot be chosen before this. Stop strings still apply."""
    min_length: int | None
    """Counts the prompt too. `min_new_tokens` wins."""
    stop: str | Sequence[str] | None
    """Strings that end the output."""
    include_stop: bool | None
    """Keep the stop string or stop token in the text."""
    stop_token_ids: Sequence[int] | None
    """Tokens that end the output."""
    eos_token_id: int | Sequence[int] | None
    """Replaces the model's end-of-text tokens."""
    ignore_eos: bool | None
    """Write on past end-of-text."""
    skip_special_tokens: bool | None
    """Leave special tokens out of the text."""
    repetition_penalty: float | None
    """Above 1, discourages tokens that are in the prompt or the output."""
    no_repeat_ngram_size: int | None
    """No run of this many tokens is written twice, or copied from the prompt. 0 allows all."""
    bad_words: Sequence[str] | None
    """Words whose tokens are never written, with or without a space before them. Case matters."""
    bad_words_ids: Sequence[Sequence[int]] | None
    """Runs of tokens that are never completed. As in transformers, end-of-text alone is not one."""
    suppress_tokens: Sequence[int] | None
    """Tokens that are never written."""
    begin_suppress_tokens: Sequence[int] | None
    """Tokens that the output cannot start with. After `forced_bos_token_id`, they apply to the second token."""
    forced_bos_token_id: int | None
    """The output's first token."""
    forced_eos_token_id: int | Sequence[int] | None
    """The last token of an output that reaches its maximum length."""
    num_beams: int | None
    """How many continuations are kept at each step."""
    num_return_sequences: int | None
    """How many outputs to return, at most `num_beams`."""
    num_beam_groups: int | None
    """Splits the beams into equal groups, which choose in turn and avoid each other's tokens."""
    diversity_penalty: float | None
    """With groups: a token loses this much for each beam of an earlier group that chose it at the same step."""
    length_penalty: float | None
    """`score` is `logprob` / length ^ this. Higher favours longer outputs."""
    stop_criteria: Literal["early", "heuristic", "never"] | None
    """Once `num_beams` outputs have ended: `early` stops, `heuristic` stops when no live beam scores better as it
    stands, and `never` stops when none could at any length."""
    top_k: int | None
    """Each beam offers only its K best allowed tokens; 0 for all."""
    top_p: float | None
    """Each beam offers its best allowed tokens until they add up to this probability."""
    end_on_whitespace: bool | None
    """Past `min_new_tokens` (at least 1), end a beam at the next word boundary, without the whitespace."""
    distinct: bool | None
    """Drop outputs whose trimmed text repeats a better one. Words that `heal` and `end_on_whitespace` suggest always
    are, and their trailing punctuation does not count."""


class WhisperOptions(TypedDict, total=False):
    file_id: Required[str | Path]
    """An uploaded recording: audio, or video with a sound track."""
    language: str | None
    """`de`, `German` or `<|de|>`. If absent or `auto`, it is detected on the first stretch of speech."""
    multilingual: bool | None
    """Detect the language again between pauses, and follow it when it changes."""
    track: int | None
    """Which audio track to hear, from 1. The default is the main one, or if that is silent, the first with sound."""
    channels: Literal["mix", "split"] | None
    """`split` hears each channel alone, as for a call with a speaker on each side."""
    partials: bool | None
    """Send the text of the window that is being decoded, as the progress events' `partial`."""
    task: Literal["transcribe", "translate"] | None
    """`translate` writes English, whatever is spoken."""
    return_timestamps: bool | None
    """Have the model time each phrase. Without this, each window of up to 30 s is one segment."""
    word_timestamps: bool | None
    """Also time each word, in a second pass."""
    initial_prompt: str | None
    """Text that every window reads as what came before it. It sets spelling and style."""
    hotwords: str | Sequence[str] | None
    """Names and terms to expect."""
    vad: bool | None
    """Skip what is not speech. Turn it off for singing."""
    temperature: float | Sequence[float] | None
    """0 is greedy. With a list, a window that comes out repetitive or unlikely is tried again at the next value."""
    seed: int | None
    """For temperatures above 0. Drawn at submit if there is none."""
    num_beams: int | None
    """The width of the search at temperature 0."""
    max_new_tokens: int | None
    """Per window, timestamps included. A window that reaches it loses the rest of its words, with a warning."""
    repetition_penalty: float | None
    """Above 1, discourages the text tokens that a window has already written."""
    no_repeat_ngram_size: int | None
    """No run of this many tokens occurs twice in a window."""
    suppress_tokens: Sequence[int] | None
    """Tokens that are never written. Replaces the checkpoint's list, for which -1 stands."""
    begin_suppress_tokens: Sequence[int] | None
    """Tokens that cannot open a window. Replaces the checkpoint's list, for which -1 stands."""
    max_initial_timestamp_index: int | None
    """How late a window's first segment may start, in steps of 20 ms. The default is the checkpoint's."""


class ImageOptions(TypedDict, total=False):
    prompt: Required[str]
    """What to draw."""
    prompt_2: str | None
    """For the second text encoder of SDXL, SD3 and Flux, which otherwise reads `prompt`."""
    prompt_3: str | None
    """For the third text encoder of SD3, which otherwise reads `prompt`."""
    negative_prompt: str | None
    """What to steer away from. Needs a `guidance_scale` above 1."""
    negative_prompt_2: str | None
    """For the second text encoder, which otherwise reads `negative_prompt`."""
    negative_prompt_3: str | None
    """For the third text encoder, which otherwise reads `negative_prompt`."""
    max_sequence_length: int | None
    """Tokens that the T5 encoder of SD3 and Flux reads."""
    width: int | None
    """In pixels. The default is the model's, or follows the picture in `image_id`."""
    height: int | None
    """In pixels. The default is the model's, or follows the picture in `image_id`."""
    num_inference_steps: int | None
    """The default is the model's."""
    guidance_scale: float | None
    """How closely to follow the prompt. The default is the model's."""
    num_images_per_prompt: int | None
    """How many images to make, one after the other."""
    seed: int | None
    """Drawn at submit if there is none. Image i uses seed + i."""
    scheduler: str | None
    """One of the model's schedulers, such as `euler` or `dpmpp_2m_karras`."""
    adapter: str | None
    """One of the LoRA adapters in the model's config."""
    adapter_scale: float | None
    """How strongly `adapter` acts."""
    image_id: str | Path | None
    """An uploaded picture to start from."""
    mask_id: str | Path | None
    """An uploaded mask for `image_id`. White is repainted, and the rest comes back unchanged."""
    mask_by_alpha: bool | None
    """Read a mask that has transparency as OpenAI does: the transparent part is repainted, whatever its colours."""
    strength: float | None
    """How far to leave the picture behind: this share of the steps is run. The default is 0.8, or 1 with a mask."""
    preview_every: int | None
    """Steps between previews; 0 for none."""
    format: Literal["png", "jpeg", "webp"] | None
    """The type of the files."""


class EmbedOptions(TypedDict, total=False):
    texts: Required[str | Sequence[str]]
    """One text, or a list of them."""
    normalize: bool | None
    """Scale each embedding to length 1."""
    truncate: bool | None
    """Cut off the end of a text that is longer than the model's context, instead of refusing it."""


class SpeechOptions(TypedDict, total=False):
    text: Required[str]
    """Of any length. A blank line ends a paragraph, and any other line break is a space."""
    voice: str | None
    """One of the model's `limits.voices`. The default is the first."""
    speed: float | None
    """Times the voice's own pace."""
    format: Literal["wav", "mp3", "opus", "flac", "aac", "pcm"] | None
    """Of the whole recording. `pcm` is 16-bit little-endian samples with no header."""
    sample_rate: Literal[8000, 16000, 22050, 24000, 32000, 44100, 48000] | None
    """The default is the voice's own, but 24,000 for `pcm` and 48,000 for `opus`."""
    chunks: bool | None
    """Give each segment a `chunk`, for a player that takes one stream."""
    minlenratio: float | None
    """For SpeechT5: the fewest spectrogram frames for each token of a sentence."""
    maxlenratio: float | None
    """For SpeechT5: the most."""
    threshold: float | None
    """For SpeechT5: a sentence ends once the model's probability of stopping reaches this."""


class RerankOptions(TypedDict, total=False):
    query: Required[str]
    """What the documents should answer."""
    documents: Required[str | Sequence[str]]
    """The texts to rank."""
    top_n: int | None
    """Return only this many of the best."""
    truncate: bool | None
    """Cut the end off a pair that is longer than the model's context, instead of refusing it. The longer text gives way
    first."""


class InspectOptions(TypedDict, total=False):
    prompt: str | None
    """Text to continue. Give exactly one of `prompt`, `messages` and, for a job, `token_ids`."""
    messages: Sequence[MessageDict | Mapping[str, Any]] | None
    """A conversation, rendered with the model's own chat template."""
    apply_chat_template: bool | None
    """Treat `prompt` as a user's turn."""
    continue_final_message: bool | None
    """Go on with the last message instead of opening a new turn."""
    chat_template_kwargs: Mapping[Any, bool | int | float | str] | None
    """Variables for the chat template, such as `enable_thinking`."""
    token_ids: Sequence[int] | None
    """A prompt that is already tokenized."""
    truncate: int | None
    """Keep only the last N tokens of the prompt, or for an encoder-decoder model, the first."""
    adapter: str | None
    """One of the LoRA adapters in the model's config."""
    attention: bool | None
    """Add `attention` to the tensors: layers, heads, tokens, and the tokens that they attend to."""
    hidden_states: bool | None
    """Add `hidden_states`: the embeddings and then each layer's output, tokens, and the model's width."""
    logits: bool | None
    """Add `logits`: tokens, and the score of every token that might follow each."""
    lens: int | bool | None
    """For each token, this many of the tokens that each layer finds likeliest to follow. True is 5."""
    layers: int | Sequence[int] | None
    """Those to show, from 0, or from -1 for the last. The default is all."""
