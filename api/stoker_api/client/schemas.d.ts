// Generated from the schemas by `make reference`.

export interface Inputs {
  generation: GenerationInput;
  beam: BeamInput;
  whisper: WhisperInput;
  image: ImageInput;
  embed: EmbedInput;
  custom: CustomInput;
  speech: SpeechInput;
  rerank: RerankInput;
  inspect: InspectInput;
}

export interface Results {
  generation: GenerationResult;
  beam: BeamResult;
  whisper: WhisperResult;
  image: ImageResult;
  embed: EmbedResult;
  custom: CustomResult;
  speech: SpeechResult;
  rerank: RerankResult;
  inspect: InspectResult;
}

export interface Updates {
  generation: GenerationUpdate;
  beam: BeamUpdate;
  whisper: WhisperUpdate;
  image: ImageUpdate;
  embed: Update;
  custom: CustomUpdate;
  speech: SpeechUpdate;
  rerank: Update;
  inspect: Update;
}

export interface GenerationInput {
  /** Text to continue. Give exactly one of `prompt`, `messages` and, for a job, `token_ids`. */
  prompt?: string | null;
  /** A conversation, rendered with the model's own chat template. */
  messages?: readonly Message[] | null;
  /** Treat `prompt` as a user's turn. */
  apply_chat_template?: boolean | null;
  /** Go on with the last message instead of opening a new turn. */
  continue_final_message?: boolean | null;
  /** Variables for the chat template, such as `enable_thinking`. */
  chat_template_kwargs?: Record<string, boolean | number | string> | null;
  /** A prompt that is already tokenized. */
  token_ids?: readonly number[] | null;
  /** Keep only the last N tokens of the prompt, or for an encoder-decoder model, the first. */
  truncate?: number | null;
  /** One of the LoRA adapters in the model's config. */
  adapter?: string | null;
  /** For an encoder-decoder model: how the output begins. The result holds what follows. */
  decoder_prompt?: string | null;
  /** The prompt may end inside a word. The model chooses that word's tokens anew, and the output is its rest. */
  heal?: boolean | null;
  /** The default is 256, or what the context leaves. */
  max_new_tokens?: number | null;
  /** Counts the prompt too. `max_new_tokens` wins. */
  max_length?: number | null;
  /** Go on until the context is full instead of stopping at 256 tokens. `max_new_tokens` then need not fit. */
  fill_context?: boolean | null;
  /** End-of-text and stop tokens cannot be chosen before this. Stop strings still apply. */
  min_new_tokens?: number | null;
  /** Counts the prompt too. `min_new_tokens` wins. */
  min_length?: number | null;
  /** Strings that end the output. */
  stop?: string | readonly string[] | null;
  /** Keep the stop string or stop token in the text. */
  include_stop?: boolean | null;
  /** Tokens that end the output. */
  stop_token_ids?: readonly number[] | null;
  /** Replaces the model's end-of-text tokens. */
  eos_token_id?: number | readonly number[] | null;
  /** Write on past end-of-text. */
  ignore_eos?: boolean | null;
  /** Leave special tokens out of the text. */
  skip_special_tokens?: boolean | null;
  /** Above 1, discourages tokens that are in the prompt or the output. */
  repetition_penalty?: number | null;
  /** No run of this many tokens is written twice, or copied from the prompt. 0 allows all. */
  no_repeat_ngram_size?: number | null;
  /** Words whose tokens are never written, with or without a space before them. Case matters. */
  bad_words?: readonly string[] | null;
  /** Runs of tokens that are never completed. As in transformers, end-of-text alone is not one. */
  bad_words_ids?: readonly (readonly number[])[] | null;
  /** Tokens that are never written. */
  suppress_tokens?: readonly number[] | null;
  /** Tokens that the output cannot start with. After `forced_bos_token_id`, they apply to the second token. */
  begin_suppress_tokens?: readonly number[] | null;
  /** The output's first token. */
  forced_bos_token_id?: number | null;
  /** The last token of an output that reaches its maximum length. */
  forced_eos_token_id?: number | readonly number[] | null;
  /** Decoding is greedy unless this is true or a sampling option is set. */
  do_sample?: boolean | null;
  /** 0 is greedy. Values under 0.01 count as 0.01. */
  temperature?: number | null;
  /** Draw from the K likeliest tokens; 0 for all. */
  top_k?: number | null;
  /** Draw from the likeliest tokens that together have this probability. */
  top_p?: number | null;
  /** Drop tokens less likely than this share of the best one. */
  min_p?: number | null;
  /** Tail-free sampling: drop the tail past this share of the sorted probabilities' curvature. */
  tfs_z?: number | null;
  /** Draw from the tokens whose surprise is nearest the expected one, up to this probability. */
  typical_p?: number | null;
  /** The fewest tokens that `tfs_z` and `typical_p` leave. */
  min_tokens_to_keep?: number | null;
  /** Version 1 or 2 of Mirostat, which steers the output's surprise in place of the cuts above. 0 is off. */
  mirostat?: number | null;
  /** The surprise to aim for, in bits per token. */
  mirostat_tau?: number | null;
  /** How fast Mirostat corrects itself. */
  mirostat_eta?: number | null;
  /** Drawn at submit if a sampled job has none. Output i uses seed + i. */
  seed?: number | null;
  /** How many outputs to sample. */
  n?: number | null;
  /** Sample this many, and return the `n` with the highest mean log-probability. The text comes at the end. */
  best_of?: number | null;
  /** `repetition_penalty` looks at this many tokens; -1 for all. */
  repeat_last_n?: number | null;
  /** Whether `repetition_penalty` applies to the newline token. */
  penalize_newline?: boolean | null;
  /** Taken from a token's logit for each time that it is in the output. */
  frequency_penalty?: number | null;
  /** Taken from a token's logit once it is in the output. */
  presence_penalty?: number | null;
  /** Added to the logits of these token ids. */
  logit_bias?: Record<string, number> | null;
  /** Favour a keyed half of the vocabulary at each step, so that `stoker watermark` can recognise the text. */
  watermark?: boolean | null;
  /** Classifier-free guidance. Above 1, favours what the prompt makes likelier than `negative_prompt` does. */
  guidance_scale?: number | null;
  /** What to steer away from. In a chat it is the user's only turn. The default is the prompt's last token. */
  negative_prompt?: string | null;
  /** With speculative decoding, the most tokens to guess in a step. The default and the limit are the model's. */
  num_assistant_tokens?: number | null;
  /** A draft ends with the first token that the draft model finds less likely than this. */
  assistant_confidence_threshold?: number | null;
  /** With n-gram lookup, the most tokens to match. The default and the limit are the model's. */
  max_ngram_size?: number | null;
  /** The percentage of each picture's tokens to drop. Those that stay are unlike each other, and bear on the text. */
  pruning_ratio?: number | null;
  /** How much it counts in pruning that a token bears on the text. With 0, only diversity counts. */
  relevance_weight?: number | null;
  /** Hold the output to a JSON schema, a regular expression, a grammar, a choice or a structural tag. */
  structured?: Structured | null;
  /** Functions that the model may call. Needs a model with a `tool_parser`. */
  tools?: readonly Tool[] | null;
  /** Whether the model may, may not or must call a tool, or the tool that it must call. */
  tool_choice?: "auto" | "none" | "required" | NamedTool | null;
  /** Passed to the model's own logits processors, stopping rules and output parsers. */
  extra?: Record<string, unknown> | null;
  /** Start each output's text with the prompt. */
  echo?: boolean | null;
  /** Return each token's log-probability, before any penalty, with this many alternatives. */
  logprobs?: number | null;
  /** The same for the prompt's tokens, as the result's `prompt_tokens`. */
  prompt_logprobs?: number | null;
}

export interface Tool {
  /** The only kind of tool. */
  type?: "function" | null;
  /** Its name and arguments. */
  function: ToolFunction;
}

export interface ToolFunction {
  /** What the model calls it by. */
  name: string;
  /** What it does, and when to use it. */
  description?: string | null;
  /** A JSON schema of its arguments. */
  parameters?: Record<string, unknown> | null;
  /**
   * Hold the arguments to `parameters`. The default is true when `tool_choice` demands a call, if the schema is
   * valid.
   */
  strict?: boolean | null;
}

export interface Structured {
  /** JSON that this schema accepts. `{}` is any JSON. */
  json_schema?: Record<string, unknown> | null;
  /** Text that this matches as a whole. */
  regex?: string | null;
  /** Text that this EBNF derives from its rule `root`. */
  grammar?: string | null;
  /** One of these texts. */
  choice?: readonly string[] | null;
  /** A format made of others. */
  structural_tag?: ConstString | AnyText | Regex | Grammar | JsonValue | Concatenation | Alternatives | Tag | TriggeredTags | SeparatedTags | null;
  /** JSON has no whitespace between its parts, which saves tokens. */
  compact?: boolean | null;
}

export interface TriggeredTags {
  /** The tags that may appear. */
  tags: readonly Tag[];
  /** The output starts with a tag. */
  at_least_one?: boolean | null;
  /** Nothing follows the first tag. */
  stop_after_first?: boolean | null;
  /** Free text, in which a trigger must go on as a tag. */
  type: "triggered_tags";
  /** Each tag's `begin` starts with exactly one of these. */
  triggers: readonly string[];
}

export interface Tag {
  /** Content between two strings. */
  type?: "tag" | null;
  /** What opens it. */
  begin: string;
  /** What it holds. */
  content: ConstString | AnyText | Regex | Grammar | JsonValue | Concatenation | Alternatives | Tag | TriggeredTags | SeparatedTags;
  /** What closes it. */
  end: string;
}

export interface SeparatedTags {
  /** The tags that may appear. */
  tags: readonly Tag[];
  /** The output starts with a tag. */
  at_least_one?: boolean | null;
  /** Nothing follows the first tag. */
  stop_after_first?: boolean | null;
  /** Tags, and nothing else. */
  type: "tags_with_separator";
  /** What stands between two tags. */
  separator: string;
}

export interface Regex {
  /** Text that matches a regular expression. */
  type: "regex";
  /** With no lookaround or backreferences. */
  pattern: string;
}

export interface JsonValue {
  /** A value as JSON, or an object as Qwen's `<parameter=name>value</parameter>` elements. */
  type: "json_schema" | "qwen_xml_parameter";
  /** What the value must be. */
  json_schema: Record<string, unknown>;
}

export interface Grammar {
  /** Text that a grammar derives. */
  type: "grammar";
  /** EBNF in llama.cpp's notation, starting at the rule `root`. */
  grammar: string;
}

export interface ConstString {
  /** Exactly one text. */
  type: "const_string";
  /** The text. */
  value: string;
}

export interface Concatenation {
  /** Each element in turn. */
  type: "sequence";
  /** In order. */
  elements: readonly (ConstString | AnyText | Regex | Grammar | JsonValue | Concatenation | Alternatives | Tag | TriggeredTags | SeparatedTags)[];
}

export interface AnyText {
  /** Free text. Inside a tag, it runs to the tag's `end`. */
  type: "any_text";
  /** Strings that it may not contain. */
  excludes?: readonly string[] | null;
}

export interface Alternatives {
  /** Any one of the elements. */
  type: "or";
  /** To choose from. */
  elements: readonly (ConstString | AnyText | Regex | Grammar | JsonValue | Concatenation | Alternatives | Tag | TriggeredTags | SeparatedTags)[];
}

export interface NamedTool {
  /** The only kind of tool. */
  type?: "function" | null;
  /** The one to call. */
  function: FunctionName;
}

export interface FunctionName {
  /** One of `tools`. */
  name: string;
}

export interface Message {
  /** Who speaks. */
  role: "system" | "developer" | "user" | "assistant" | "tool";
  /** Text, or a list of texts and images. Only a message with `tool_calls` may leave it out. */
  content?: string | readonly Part[] | null;
  /** Of the speaker, or of the tool that answers. */
  name?: string | null;
  /** What the assistant thought before this turn. */
  reasoning?: string | null;
  /** The calls that the assistant made in this turn. */
  tool_calls?: readonly EarlierToolCall[] | null;
  /** The call that a `tool` message answers. */
  tool_call_id?: string | null;
}

export interface Part {
  /** A `text` part has `text`, and an `image` part has `file_id` or `url`. */
  type: "text" | "image";
  /** Its words. */
  text?: string | null;
  /** An uploaded picture. */
  file_id?: string | null;
  /** A picture as a base64 `data:` URL. It is stored as a file, and replaced by its `file_id`. */
  url?: string | null;
}

/** An item of an output's `tool_calls` can be passed back as it is. */
export interface EarlierToolCall {
  /** Its place in the output that it came from. */
  index?: number | null;
  /** What the tool's answer gives as `tool_call_id`. */
  id?: string | null;
  /** The only kind of tool. */
  type?: "function" | null;
  /** What was called. */
  function: EarlierFunctionCall;
}

export interface EarlierFunctionCall {
  /** One of `tools`. */
  name: string;
  /** An object, or its JSON. */
  arguments: string | Record<string, unknown>;
}

export interface GenerationResult {
  outputs: Output[];
  seed?: number | null;
  /** With `best_of`, `output_tokens` counts every candidate. */
  usage: TextUsage;
  /** With `prompt_logprobs`. */
  prompt_tokens?: PromptToken[] | null;
}

export interface TextUsage {
  prompt_tokens: number;
  output_tokens: number;
  /** How many of `prompt_tokens` came from the engine's cache, and were not read again. */
  cached_tokens: number;
  /** With speculative decoding, how many tokens were guessed. */
  draft_tokens?: number | null;
  /** How many of the guesses were right. */
  accepted_draft_tokens?: number | null;
}

export interface PromptToken {
  id: number;
  text: string;
  /** Null for the first token, which nothing predicts. */
  logprob: number | null;
  special: boolean;
  top: Alternative[];
}

export interface Alternative {
  id: number;
  text: string;
  logprob: number;
  special: boolean;
}

export interface Output {
  text: string;
  /** Every token that the model wrote, the one that ended it included. */
  token_ids: number[];
  /** `eos`, `stop`, `length`, `tool_call` or `cancelled`; null while it is being written. */
  finish_reason?: string | null;
  /** With `logprobs`. A character that spans several tokens is in the `text` of the last of them. */
  tokens?: Token[] | null;
  /** What the model's `reasoning_parser` took out of the text. */
  reasoning?: string | null;
  /** The end of `reasoning`, if the model went back to reasoning after it had begun the text. */
  late_reasoning?: string | null;
  /** What the model's `tool_parser` took out of the text. */
  tool_calls?: ToolCall[] | null;
  /** What each of the model's `output_parsers` made of the finished text. */
  parsed?: Record<string, unknown> | null;
}

export interface ToolCall {
  /** Deltas with the same index add up to one call. */
  index: number;
  id: string;
  type: string;
  function: FunctionCall;
}

export interface FunctionCall {
  name: string;
  /** JSON, as the model wrote it. In a delta, the part to append. */
  arguments: string;
}

export interface Token {
  id: number;
  text: string;
  logprob: number;
  special: boolean;
  /** The likeliest tokens at this position, best first. */
  top: Alternative[];
}

export interface GenerationUpdate {
  /** How far the job has got. */
  progress?: Progress | null;
  /** Fields of the result that have changed. */
  result?: Record<string, unknown> | null;
  /** What each output has gained. */
  deltas?: Delta[] | null;
}

export interface Progress {
  done: number;
  total?: number | null;
  unit: string;
}

/** What to append to the output at `index`. */
export interface Delta {
  text: string;
  /** Every token that the model wrote, the one that ended it included. */
  token_ids: number[];
  /** `eos`, `stop`, `length`, `tool_call` or `cancelled`; null while it is being written. */
  finish_reason?: string | null;
  /** With `logprobs`. A character that spans several tokens is in the `text` of the last of them. */
  tokens?: Token[] | null;
  /** What the model's `reasoning_parser` took out of the text. */
  reasoning?: string | null;
  /** The end of `reasoning`, if the model went back to reasoning after it had begun the text. */
  late_reasoning?: string | null;
  /** What the model's `tool_parser` took out of the text. */
  tool_calls?: ToolCall[] | null;
  /** What each of the model's `output_parsers` made of the finished text. */
  parsed?: Record<string, unknown> | null;
  index: number;
}

export interface BeamInput {
  /** Text to continue. Give exactly one of `prompt`, `messages` and, for a job, `token_ids`. */
  prompt?: string | null;
  /** A conversation, rendered with the model's own chat template. */
  messages?: readonly Message[] | null;
  /** Treat `prompt` as a user's turn. */
  apply_chat_template?: boolean | null;
  /** Go on with the last message instead of opening a new turn. */
  continue_final_message?: boolean | null;
  /** Variables for the chat template, such as `enable_thinking`. */
  chat_template_kwargs?: Record<string, boolean | number | string> | null;
  /** A prompt that is already tokenized. */
  token_ids?: readonly number[] | null;
  /** Keep only the last N tokens of the prompt, or for an encoder-decoder model, the first. */
  truncate?: number | null;
  /** One of the LoRA adapters in the model's config. */
  adapter?: string | null;
  /** For an encoder-decoder model: how the output begins. The result holds what follows. */
  decoder_prompt?: string | null;
  /** The prompt may end inside a word. The model chooses that word's tokens anew, and the output is its rest. */
  heal?: boolean | null;
  /** The default is 256, or what the context leaves. */
  max_new_tokens?: number | null;
  /** Counts the prompt too. `max_new_tokens` wins. */
  max_length?: number | null;
  /** Go on until the context is full instead of stopping at 256 tokens. `max_new_tokens` then need not fit. */
  fill_context?: boolean | null;
  /** End-of-text and stop tokens cannot be chosen before this. Stop strings still apply. */
  min_new_tokens?: number | null;
  /** Counts the prompt too. `min_new_tokens` wins. */
  min_length?: number | null;
  /** Strings that end the output. */
  stop?: string | readonly string[] | null;
  /** Keep the stop string or stop token in the text. */
  include_stop?: boolean | null;
  /** Tokens that end the output. */
  stop_token_ids?: readonly number[] | null;
  /** Replaces the model's end-of-text tokens. */
  eos_token_id?: number | readonly number[] | null;
  /** Write on past end-of-text. */
  ignore_eos?: boolean | null;
  /** Leave special tokens out of the text. */
  skip_special_tokens?: boolean | null;
  /** Above 1, discourages tokens that are in the prompt or the output. */
  repetition_penalty?: number | null;
  /** No run of this many tokens is written twice, or copied from the prompt. 0 allows all. */
  no_repeat_ngram_size?: number | null;
  /** Words whose tokens are never written, with or without a space before them. Case matters. */
  bad_words?: readonly string[] | null;
  /** Runs of tokens that are never completed. As in transformers, end-of-text alone is not one. */
  bad_words_ids?: readonly (readonly number[])[] | null;
  /** Tokens that are never written. */
  suppress_tokens?: readonly number[] | null;
  /** Tokens that the output cannot start with. After `forced_bos_token_id`, they apply to the second token. */
  begin_suppress_tokens?: readonly number[] | null;
  /** The output's first token. */
  forced_bos_token_id?: number | null;
  /** The last token of an output that reaches its maximum length. */
  forced_eos_token_id?: number | readonly number[] | null;
  /** How many continuations are kept at each step. */
  num_beams?: number | null;
  /** How many outputs to return, at most `num_beams`. */
  num_return_sequences?: number | null;
  /** Splits the beams into equal groups, which choose in turn and avoid each other's tokens. */
  num_beam_groups?: number | null;
  /** With groups: a token loses this much for each beam of an earlier group that chose it at the same step. */
  diversity_penalty?: number | null;
  /** `score` is `logprob` / length ^ this. Higher favours longer outputs. */
  length_penalty?: number | null;
  /**
   * Once `num_beams` outputs have ended: `early` stops, `heuristic` stops when no live beam scores better as it
   * stands, and `never` stops when none could at any length.
   */
  stop_criteria?: "early" | "heuristic" | "never" | null;
  /** Each beam offers only its K best allowed tokens; 0 for all. */
  top_k?: number | null;
  /** Each beam offers its best allowed tokens until they add up to this probability. */
  top_p?: number | null;
  /** Past `min_new_tokens` (at least 1), end a beam at the next word boundary, without the whitespace. */
  end_on_whitespace?: boolean | null;
  /**
   * Drop outputs whose trimmed text repeats a better one. Words that `heal` and `end_on_whitespace` suggest always
   * are, and their trailing punctuation does not count.
   */
  distinct?: boolean | null;
}

export interface BeamResult {
  /** Best first. While the job runs, these are its `num_beams` best beams. */
  outputs: BeamOutput[];
  usage: TextUsage;
}

export interface BeamOutput {
  text: string;
  /** Every token that the model wrote, the one that ended it included. */
  token_ids: number[];
  /** `eos`, `stop`, `length`, `tool_call` or `cancelled`; null while it is being written. */
  finish_reason?: string | null;
  /** With `logprobs`. A character that spans several tokens is in the `text` of the last of them. */
  tokens?: Token[] | null;
  /** What the model's `reasoning_parser` took out of the text. */
  reasoning?: string | null;
  /** The end of `reasoning`, if the model went back to reasoning after it had begun the text. */
  late_reasoning?: string | null;
  /** What the model's `tool_parser` took out of the text. */
  tool_calls?: ToolCall[] | null;
  /** What each of the model's `output_parsers` made of the finished text. */
  parsed?: Record<string, unknown> | null;
  /** What outputs are ranked by: `logprob` / the number of `token_ids` ^ `length_penalty`. */
  score: number;
  /** The sum of the tokens' log-probabilities, after any repetition and diversity penalties. */
  logprob: number;
}

export interface BeamUpdate {
  /** How far the job has got. */
  progress?: Progress | null;
  /** Fields of the result that have changed. */
  result?: Record<string, unknown> | null;
  /** The best beams now. */
  beams?: BeamOutput[] | null;
  /** Only to close the beams of a job that was stopped. */
  deltas?: Delta[] | null;
}

export interface WhisperInput {
  /** An uploaded recording: audio, or video with a sound track. */
  file_id: string;
  /** `de`, `German` or `<|de|>`. If absent or `auto`, it is detected on the first stretch of speech. */
  language?: string | null;
  /** Detect the language again between pauses, and follow it when it changes. */
  multilingual?: boolean | null;
  /** Which audio track to hear, from 1. The default is the main one, or if that is silent, the first with sound. */
  track?: number | null;
  /** `split` hears each channel alone, as for a call with a speaker on each side. */
  channels?: "mix" | "split" | null;
  /** Send the text of the window that is being decoded, as the progress events' `partial`. */
  partials?: boolean | null;
  /** `translate` writes English, whatever is spoken. */
  task?: "transcribe" | "translate" | null;
  /** Have the model time each phrase. Without this, each window of up to 30 s is one segment. */
  return_timestamps?: boolean | null;
  /** Also time each word, in a second pass. */
  word_timestamps?: boolean | null;
  /** Text that every window reads as what came before it. It sets spelling and style. */
  initial_prompt?: string | null;
  /** Names and terms to expect. */
  hotwords?: string | readonly string[] | null;
  /** Skip what is not speech. Turn it off for singing. */
  vad?: boolean | null;
  /** 0 is greedy. With a list, a window that comes out repetitive or unlikely is tried again at the next value. */
  temperature?: number | readonly number[] | null;
  /** For temperatures above 0. Drawn at submit if there is none. */
  seed?: number | null;
  /** The width of the search at temperature 0. */
  num_beams?: number | null;
  /** Per window, timestamps included. A window that reaches it loses the rest of its words, with a warning. */
  max_new_tokens?: number | null;
  /** Above 1, discourages the text tokens that a window has already written. */
  repetition_penalty?: number | null;
  /** No run of this many tokens occurs twice in a window. */
  no_repeat_ngram_size?: number | null;
  /** Tokens that are never written. Replaces the checkpoint's list, for which -1 stands. */
  suppress_tokens?: readonly number[] | null;
  /** Tokens that cannot open a window. Replaces the checkpoint's list, for which -1 stands. */
  begin_suppress_tokens?: readonly number[] | null;
  /** How late a window's first segment may start, in steps of 20 ms. The default is the checkpoint's. */
  max_initial_timestamp_index?: number | null;
}

export interface WhisperResult {
  /** The whole transcript. */
  text: string;
  /** The code of the spoken language, or of the first. Null if it was not given and nobody spoke. */
  language?: string | null;
  /** Seconds. An estimate until the job has succeeded. */
  duration: number;
  /** In order. */
  segments: Segment[];
  /** With `word_timestamps`. */
  words?: Word[] | null;
  /** The seed of any sampling. */
  seed?: number | null;
  /** With `partials`, what may follow `text`. It can still change, and is empty once the job has succeeded. */
  partial?: string | null;
}

export interface Word {
  /** With its punctuation, and without the space before it. */
  word: string;
  /** Seconds in the original file. */
  start: number;
  /** Never after the next word's start. */
  end: number;
  /** The mean over its tokens. */
  probability: number;
  /** That of its segment. Words are in the order of their segments. */
  channel?: number | null;
}

export interface Segment {
  /** Seconds in the original file. */
  start: number;
  /** Never after the start of its channel's next segment. */
  end: number;
  /** Without the space around it. */
  text: string;
  /** The tokens of the text, without timestamps. */
  token_ids: number[];
  /** The mean log-probability of its window's tokens. */
  avg_logprob: number;
  /** How far its window's text compresses. Above 2.4, the text is probably a loop. */
  compression_ratio: number;
  /** The model's estimate that its window holds no speech. */
  no_speech_prob: number;
  /** The one at which its window was decoded. */
  temperature: number;
  /** With `channels: "split"`, from 1. */
  channel?: number | null;
  /** With `multilingual`. */
  language?: string | null;
}

export interface WhisperUpdate {
  /** How far the job has got. */
  progress?: Progress | null;
  /** Fields of the result that have changed. */
  result?: Record<string, unknown> | null;
  /** More of the transcript. */
  text?: string | null;
  /** New segments. */
  segments?: Segment[] | null;
  /** New words. */
  words?: Word[] | null;
  /** The text so far of the first window that is not finished. */
  partial?: string | null;
}

export interface ImageInput {
  /** What to draw. */
  prompt: string;
  /** For the second text encoder of SDXL, SD3 and Flux, which otherwise reads `prompt`. */
  prompt_2?: string | null;
  /** For the third text encoder of SD3, which otherwise reads `prompt`. */
  prompt_3?: string | null;
  /** What to steer away from. Needs a `guidance_scale` above 1. */
  negative_prompt?: string | null;
  /** For the second text encoder, which otherwise reads `negative_prompt`. */
  negative_prompt_2?: string | null;
  /** For the third text encoder, which otherwise reads `negative_prompt`. */
  negative_prompt_3?: string | null;
  /** Tokens that the T5 encoder of SD3 and Flux reads. */
  max_sequence_length?: number | null;
  /** In pixels. The default is the model's, or follows the picture in `image_id`. */
  width?: number | null;
  /** In pixels. The default is the model's, or follows the picture in `image_id`. */
  height?: number | null;
  /** The default is the model's. */
  num_inference_steps?: number | null;
  /** How closely to follow the prompt. The default is the model's. */
  guidance_scale?: number | null;
  /** How many images to make, one after the other. */
  num_images_per_prompt?: number | null;
  /** Drawn at submit if there is none. Image i uses seed + i. */
  seed?: number | null;
  /** One of the model's schedulers, such as `euler` or `dpmpp_2m_karras`. */
  scheduler?: string | null;
  /** One of the LoRA adapters in the model's config. */
  adapter?: string | null;
  /** How strongly `adapter` acts. */
  adapter_scale?: number | null;
  /** An uploaded picture to start from. */
  image_id?: string | null;
  /** An uploaded mask for `image_id`. White is repainted, and the rest comes back unchanged. */
  mask_id?: string | null;
  /** Read a mask that has transparency as OpenAI does: the transparent part is repainted, whatever its colours. */
  mask_by_alpha?: boolean | null;
  /** How far to leave the picture behind: this share of the steps is run. The default is 0.8, or 1 with a mask. */
  strength?: number | null;
  /** Steps between previews; 0 for none. */
  preview_every?: number | null;
  /** The type of the files. */
  format?: "png" | "jpeg" | "webp" | null;
}

export interface ImageResult {
  /** The finished images, in order. */
  images: OutputImage[];
  /** The last preview, a small JPEG as a data URL. A job that has succeeded has none. */
  preview?: string | null;
}

export interface OutputImage {
  /** For `GET /v1/files/{id}/content`, or for another job's input. */
  file_id: string;
  /** Signed, so it needs no key. It expires, and each read of the job gives a new one. */
  url?: string | null;
  /** A job with this seed makes this image alone. */
  seed: number;
  /** In pixels. */
  width: number;
  /** In pixels. */
  height: number;
  /** The model's safety checker replaced what was drawn with black. */
  flagged: boolean;
}

export interface ImageUpdate {
  /** How far the job has got. */
  progress?: Progress | null;
  /** Fields of the result that have changed. */
  result?: Record<string, unknown> | null;
  /** The image that is being drawn. */
  preview?: string | null;
}

export interface EmbedInput {
  /** One text, or a list of them. */
  texts: string | readonly string[];
  /** Scale each embedding to length 1. */
  normalize?: boolean | null;
  /** Cut off the end of a text that is longer than the model's context, instead of refusing it. */
  truncate?: boolean | null;
}

export interface EmbedResult {
  /** One for each text, in order. */
  embeddings: (number[])[];
  usage: Usage;
}

export interface Usage {
  prompt_tokens: number;
  output_tokens: number;
}

export interface Update {
  /** How far the job has got. */
  progress?: Progress | null;
  /** Fields of the result that have changed. */
  result?: Record<string, unknown> | null;
}

/** The fields of the model's `input_schema`, which `GET /v1/models/{name}` gives. A file is given by its id. */
export type CustomInput = Record<string, unknown>;

/** The fields of the model's `result_schema`. A file is an object with `file_id` and `url`. */
export type CustomResult = Record<string, unknown>;

export interface CustomUpdate {
  /** How far the job has got. */
  progress?: Progress | null;
  /** Fields of the result that have changed. */
  result?: Record<string, unknown> | null;
  /** More of the job's `logs`. */
  logs?: string | null;
  /** Where the result has files, each as the keys and indexes that lead to it. */
  result_files?: ((string | number)[])[] | null;
}

export interface SpeechInput {
  /** Of any length. A blank line ends a paragraph, and any other line break is a space. */
  text: string;
  /** One of the model's `limits.voices`. The default is the first. */
  voice?: string | null;
  /** Times the voice's own pace. */
  speed?: number | null;
  /** Of the whole recording. `pcm` is 16-bit little-endian samples with no header. */
  format?: "wav" | "mp3" | "opus" | "flac" | "aac" | "pcm" | null;
  /** The default is the voice's own, but 24,000 for `pcm` and 48,000 for `opus`. */
  sample_rate?: 8000 | 16000 | 22050 | 24000 | 32000 | 44100 | 48000 | null;
  /** Give each segment a `chunk`, for a player that takes one stream. */
  chunks?: boolean | null;
  /** For SpeechT5: the fewest spectrogram frames for each token of a sentence. */
  minlenratio?: number | null;
  /** For SpeechT5: the most. */
  maxlenratio?: number | null;
  /** For SpeechT5: a sentence ends once the model's probability of stopping reaches this. */
  threshold?: number | null;
}

export interface SpeechResult {
  /** The whole recording, once the job has succeeded. */
  audio?: OutputFile | null;
  /** Seconds so far. */
  duration: number;
  /** Of `audio`. */
  sample_rate?: number | null;
  /** The sentences so far. */
  segments: Sentence[];
}

export interface Sentence {
  text: string;
  /** Seconds in the whole recording. */
  start: number;
  /** The pause that follows comes after this. */
  end: number;
  /** It and that pause, as a WAV file. */
  audio: OutputFile;
  /** With `chunks`. One after another, these make one stream in the job's `format`. */
  chunk?: OutputFile | null;
}

export interface OutputFile {
  /** For `GET /v1/files/{id}/content`, or for another job's input. */
  file_id: string;
  /** Signed, so it needs no key. It expires, and each read of the job gives a new one. */
  url?: string | null;
}

export interface SpeechUpdate {
  /** How far the job has got. */
  progress?: Progress | null;
  /** Fields of the result that have changed. */
  result?: Record<string, unknown> | null;
  /** New sentences. */
  segments?: Sentence[] | null;
}

export interface RerankInput {
  /** What the documents should answer. */
  query: string;
  /** The texts to rank. */
  documents: string | readonly string[];
  /** Return only this many of the best. */
  top_n?: number | null;
  /**
   * Cut the end off a pair that is longer than the model's context, instead of refusing it. The longer text gives
   * way first.
   */
  truncate?: boolean | null;
}

export interface RerankResult {
  /** Best first. They come at the end. */
  results: Ranked[];
  usage: Usage;
}

export interface Ranked {
  /** Its place in `documents`. */
  index: number;
  /** Higher is better. It has been through the checkpoint's own activation, which is usually a sigmoid or none. */
  score: number;
}

export interface InspectInput {
  /** Text to continue. Give exactly one of `prompt`, `messages` and, for a job, `token_ids`. */
  prompt?: string | null;
  /** A conversation, rendered with the model's own chat template. */
  messages?: readonly Message[] | null;
  /** Treat `prompt` as a user's turn. */
  apply_chat_template?: boolean | null;
  /** Go on with the last message instead of opening a new turn. */
  continue_final_message?: boolean | null;
  /** Variables for the chat template, such as `enable_thinking`. */
  chat_template_kwargs?: Record<string, boolean | number | string> | null;
  /** A prompt that is already tokenized. */
  token_ids?: readonly number[] | null;
  /** Keep only the last N tokens of the prompt, or for an encoder-decoder model, the first. */
  truncate?: number | null;
  /** One of the LoRA adapters in the model's config. */
  adapter?: string | null;
  /** Add `attention` to the tensors: layers, heads, tokens, and the tokens that they attend to. */
  attention?: boolean | null;
  /** Add `hidden_states`: the embeddings and then each layer's output, tokens, and the model's width. */
  hidden_states?: boolean | null;
  /** Add `logits`: tokens, and the score of every token that might follow each. */
  logits?: boolean | null;
  /** For each token, this many of the tokens that each layer finds likeliest to follow. True is 5. */
  lens?: number | boolean | null;
  /** Those to show, from 0, or from -1 for the last. The default is all. */
  layers?: number | readonly number[] | null;
}

export interface InspectResult {
  tokens: InspectedToken[];
  /** Those that the tensors and each `lens` have, in their order. */
  layers: number[];
  /** A safetensors file of float32, with those that were asked for. */
  tensors?: OutputFile | null;
  /** Of each tensor in it. */
  shapes: Record<string, number[]>;
  usage: Usage;
}

export interface InspectedToken {
  id: number;
  text: string;
  /** Null for the first token, which nothing predicts. */
  logprob: number | null;
  /** How sure the model was as it predicted this token: 1 minus the entropy over the log of the vocabulary's size. */
  confidence: number | null;
  special: boolean;
  /** For each of `layers`, the likeliest tokens to follow this one, best first. */
  lens?: (Alternative[])[] | null;
}

export interface JobOptions {
  /** A configured model or one of its aliases. The default is the first one of the kind's task. */
  model?: string | null;
  /** Higher runs first. */
  priority?: number | null;
  /** The job expires if it has not ended this long after submit. */
  deadline_seconds?: number | null;
  /** The job waits until this time, which has a zone, as in `2030-01-31T22:00:00Z`. */
  start_at?: string | null;
  /** Jobs that must succeed first. [A reference](workflows.md#references) in the input adds its job. */
  after?: readonly string[] | null;
  /** Your name for a set of jobs, to list, count or cancel them together. */
  group?: string | null;
  /** `{"url": ...}`, which is sent the terminal event, signed with the tenant's `webhook_secret`. */
  webhook?: Webhook | null;
  /** Anything of yours, up to 16 KB. It comes back with the job. */
  metadata?: Record<string, unknown> | null;
  /** Keep the job and its files for only this long after its end. The most is the setting of that name. */
  retention_seconds?: number | null;
}

export interface Webhook {
  url: string;
}

export interface JobFields {
  id: string;
  model: string;
  model_revision?: string | null;
  status: Status;
  cancel_requested: boolean;
  input: Record<string, unknown>;
  error?: ErrorInfo | null;
  warnings: JobWarning[];
  priority: number;
  group?: string | null;
  metadata: Record<string, unknown>;
  retry_of?: string | null;
  start_at?: string | null;
  /** The jobs that it waits or waited for. */
  after: string[];
  webhook?: Delivery | null;
  progress?: Progress | null;
  /** What the model has logged, a line for each message. */
  logs: string;
  queue?: QueuePlace | null;
  /** 1 on the first run. */
  attempt: number;
  attempts: Attempt[];
  worker?: string | null;
  timings: Timings;
  created_at: string;
  started_at?: string | null;
  finished_at?: string | null;
  deadline_at?: string | null;
  /** Null if it is kept for as long as the server's setting says. */
  retention_seconds?: number | null;
  retained_until?: string | null;
  /** Paths of `self`, `events`, `ws` and `cancel`. */
  urls: Record<string, string>;
  /** Only on another tenant's job, in an admin's list. */
  tenant?: string | null;
  result_files?: ((string | number)[])[] | null;
}

export interface Timings {
  /** All of its waits for a worker. Null until it has started or ended. */
  queue_seconds?: number | null;
  /** From its submit to the first part of its result. While it runs, this may appear a few seconds late. */
  first_output_seconds?: number | null;
  /** All of its attempts. Null until it has ended. */
  run_seconds?: number | null;
}

export type Status = "queued" | "running" | "succeeded" | "failed" | "cancelled" | "expired";

export interface QueuePlace {
  /** 1 is next. Exact up to 1,000, an estimate beyond. 0 for a job that is not yet due. */
  position: number;
  /** A guess at the wait, from how long the pool's recent jobs took. */
  eta_seconds?: number | null;
  /**
   * `busy`, `no_workers`, `loading`, `workers_failing`, `model_removed`, `tenant_limit`, `paused` or
   * `waiting_for_memory`. For a job that is not yet due: `waiting_for_time`, `waiting_for_parent` or
   * `waiting_for_file`.
   */
  reason: string;
}

export interface JobWarning {
  code: string;
  message: string;
}

export interface ErrorInfo {
  /** Stable, and listed in the API reference. */
  code: string;
  message: string;
  /** The field at fault, as a dotted path. */
  param?: string | null;
  type: string;
}

export interface Delivery {
  url: string;
  /** `pending`, `delivered` or `failed`. */
  status: string;
  attempts: number;
  error?: string | null;
}

export interface Attempt {
  attempt: number;
  worker: string;
  started_at: string;
  ended_at?: string | null;
  /** Why it ended: the job's last status, or `lost`, `crashed`, `suspected`, `drained` or `preempted`. */
  reason?: string | null;
  error?: string | null;
}

export interface FileInfo {
  id: string;
  object: string;
  bytes: number;
  /** In seconds since 1970. */
  created_at: number;
  filename: string;
  content_type: string;
  /** What the uploader gave, `user_data` by default, or `assistants_output` for a file that a job made. */
  purpose: string;
  status: string;
  /** The job that made it. */
  job_id?: string | null;
  /** Signed and expiring. It needs no key. */
  url: string;
}

export interface Folding {
  /** `replace`, `append`, `merge` or `deltas`. */
  rule: string;
  /** The field that the key changes. */
  into: string;
  /** That field is the job's own, and not its result's. */
  on_job: boolean;
}
