// Forms that are laid out by hand. A kind that has none gets one from its schema.

import { check, field, h } from "../dom.js";
import { conversation } from "./conversation.js";
import { fileField } from "./file.js";
import { setValues, valuesOf } from "./values.js";

export const area = (name, placeholder, required = true) => h("textarea", { name, placeholder, required, rows: 4 });
export const line = (name, placeholder) => h("input", { name, placeholder });
export const number = (name, placeholder, step = 1) => h("input", { name, placeholder, step, type: "number" });
export const row = (...fields) => h("div.columns", {}, fields);

// Each control is named for the option that it sets. One that is left empty sets nothing.
const FORMS = {
  generation: () => [
    field("Prompt", area("prompt", "Name three lighthouses.")),
    row(
      field("Max new tokens", number("max_new_tokens", "256")),
      field("Temperature", number("temperature", "greedy", "any")),
      field("Outputs", number("n", "1")),
    ),
    check("Send as a chat message", { name: "apply_chat_template", checked: true }),
    check("Record each token's probability", { name: "logprobs", value: "3", checked: true }),
  ],
  beam: () => [
    field("Prompt", area("prompt", "The lighthouse keeper opened the door and")),
    row(
      field("Max new tokens", Object.assign(number("max_new_tokens", "256"), { value: 24 })),
      field("Beams", number("num_beams", "4")),
      field("Length penalty", number("length_penalty", "1", "any")),
    ),
    check("Send as a chat message", { name: "apply_chat_template" }),
  ],
  whisper: () => [
    fileField("Recording", { name: "file_id", required: true }, "Audio, or video with a sound track."),
    row(field("Language", line("language", "detect")), field("Terms to expect", line("hotwords", ""))),
    check("Time each word", { name: "word_timestamps", checked: true }),
    check("Translate into English", { name: "task", value: '"translate"' }),
    check("Follow changes of language", { name: "multilingual" }),
    check("Hear each channel alone", { name: "channels", value: '"split"' }),
    check("Show words as they are heard", { name: "partials", checked: true }),
  ],
  image: () => [
    field("Prompt", area("prompt", "A lighthouse at dusk, oil on canvas")),
    row(
      field("Width", number("width", "model's")),
      field("Height", number("height", "model's")),
      field("Steps", number("num_inference_steps", "model's")),
      field("Images", number("num_images_per_prompt", "1")),
    ),
    row(
      fileField("Start from a picture", { name: "image_id", accept: "image/*" }),
      fileField("Mask", { name: "mask_id", accept: "image/*" }, "White is repainted."),
    ),
  ],
  embed: () => [
    field("Texts", area("texts", "The keeper lit the lamp.\nA light warns the ships."), "One on each line."),
  ],
  speech: () => [
    field("Text", area("text", "The keeper lit the lamp. Ships passed all night.")),
    row(field("Voice", line("voice", "model's first")), field("Speed", number("speed", "1", "any"))),
  ],
  rerank: () => [
    field("Query", Object.assign(line("query", "What warns ships at night?"), { required: true })),
    field("Documents", area("documents", "Bread needs an hour.\nA lighthouse marks the rocks."), "One on each line."),
  ],
  inspect: () => [
    field("Text", area("prompt", "The capital of France is")),
    check("Send as a chat message", { name: "apply_chat_template" }),
    check("Show the attention", { name: "attention", checked: true }),
    check("Show each layer's guesses", { name: "lens", checked: true }),
  ],
};

/** A list of texts, one on each line. One that would not come back the same is left as it is. */
function lines(name) {
  const fits = (text) => typeof text === "string" && text.trim() && !/[\r\n]/.test(text);
  return {
    toInput: (values) => ({ ...values, [name]: values[name]?.split("\n").filter((line) => line.trim()) }),
    toValues: (input) => (input[name]?.every?.(fits) ? { ...input, [name]: input[name].join("\n") } : input),
  };
}

/** The form asks for every beam. */
function allBeams() {
  return {
    toInput: (values, extras) => ({
      ...values,
      num_return_sequences: extras.num_return_sequences ?? extras.num_beams ?? values.num_beams ?? 4,
    }),
    toValues: ({ num_return_sequences: wanted = 1, ...input }) =>
      wanted === (input.num_beams ?? 4) ? input : { ...input, num_return_sequences: wanted },
  };
}

// Options that are not just what their control holds. Each converts both ways, and may have an element of its own.
const CONVERTERS = {
  generation: conversation,
  beam: allBeams,
  embed: () => lines("texts"),
  rerank: () => lines("documents"),
};

/** The kind's fields, with `read`, and `write`, which returns the options that no field can hold. Or nothing. */
export function tailoredForm(kind) {
  if (!Object.hasOwn(FORMS, kind)) return;
  const same = (values) => values;
  const { element: first, toInput = same, toValues = same } = CONVERTERS[kind]?.() ?? {};
  const element = h("div.fields", {}, first, FORMS[kind]());
  const controls = element.querySelectorAll("[name]");
  return {
    element,
    read: async (extras) => toInput(await valuesOf(controls), extras),
    write: (input) => setValues(controls, toValues(input)),
  };
}
