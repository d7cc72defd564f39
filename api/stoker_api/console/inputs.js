// A job's input as people read it.
// Until a job is due, and for good if it never was, any part of its input may be a reference to another job's result.

import { fileName } from "./files.js";

const asText = (value) => (typeof value === "string" ? value : (JSON.stringify(value) ?? ""));
const joined = (list, separator, textOf = asText) =>
  Array.isArray(list) ? list.map(textOf).join(separator) : asText(list);
const partText = (part) => (part?.type && part.type !== "text" ? "[image]" : asText(part?.text ?? part));

function turnOf(message) {
  if (!message?.role) return ["message", asText(message)];
  return [asText(message.role), joined(message.content ?? "", "\n", partText)];
}

/** The role and the text of each turn. */
export function turnsOf({ prompt, messages, token_ids: ids }) {
  if (Array.isArray(messages)) return messages.map(turnOf);
  return [["prompt", joined(prompt ?? messages ?? ids, " ")]];
}

const asked = (input) => (input.token_ids ? "Token ids" : turnsOf(input).at(-1)?.[1]);
const options = (input) =>
  Object.entries(input)
    .map(([name, value]) => `${name}=${asText(value)}`)
    .join(" ");
const GISTS = {
  generation: asked,
  beam: asked,
  image: asked,
  inspect: asked,
  speech: ({ text }) => asText(text),
  rerank: ({ query }) => asText(query),
  embed: ({ texts }) => joined(texts, " · "),
};

/** What a job was asked, in a line. A recording's is a text node, since its name comes later. */
export function gist({ kind, input }) {
  if (kind === "whisper") return fileName(input.file_id, "A recording");
  return ((Object.hasOwn(GISTS, kind) ? GISTS[kind] : options)(input) || kind).slice(0, 200);
}
