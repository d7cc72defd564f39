// Forms that are laid out by hand. A kind that has none gets one from its schema.

import { upload } from "../api.js";
import { check, field, h } from "../dom.js";

export const area = (name, placeholder, required = true) => h("textarea", { name, placeholder, required, rows: 4 });
export const line = (name, placeholder) => h("input", { name, placeholder });
export const number = (name, placeholder, step = 1) => h("input", { name, placeholder, step, type: "number" });
const file = (name, accept, required = false) => h("input", { name, accept, required, type: "file" });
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
    field("Recording", file("file_id", "", true), "Audio, or video with a sound track."),
    row(field("Language", line("language", "detect")), field("Names and terms to expect", line("hotwords", ""))),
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
      field("Start from a picture", file("image_id", "image/*")),
      field("Mask", file("mask_id", "image/*"), "White is repainted."),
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

const linesOf = (text) => text.split("\n").filter((line) => line.trim());

// Options that are not just what their control holds.
const FINISHES = {
  embed: (input) => ({ texts: linesOf(input.texts) }),
  rerank: (input) => ({ documents: linesOf(input.documents) }),
  beam: (input, extras) => ({ num_return_sequences: extras.num_beams ?? input.num_beams ?? 4 }),
};

/** The kind's fields and a function that reads them, or nothing. */
export function tailoredForm(kind) {
  if (!Object.hasOwn(FORMS, kind)) return;
  const element = h("div.fields", {}, FORMS[kind]());
  async function read(extras) {
    const input = await valuesOf(element.querySelectorAll("[name]"));
    return { ...input, ...FINISHES[kind]?.(input, extras) };
  }
  return { element, read };
}

export async function valuesOf(controls) {
  const values = {};
  for (const { name, type, value, checked, files } of controls) {
    if (type === "checkbox" ? !checked : !value) continue;
    if (type === "file") values[name] = await upload(files[0]);
    else if (type === "checkbox") values[name] = value === "on" || JSON.parse(value);
    else values[name] = type === "number" ? Number(value) : value;
  }
  return values;
}
