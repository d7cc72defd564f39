// Numbers, times and states as people read them.

import { ended } from "../v1/client/stoker.js";
import { fileName } from "./files.js";

export const STATUSES = ["queued", "running", "succeeded", "failed", "cancelled", "expired"];
// No tenant can have this name.
export const EVERY_TENANT = "All tenants";

const WAITS = {
  busy: "every slot is taken",
  no_workers: "no worker is running yet",
  loading: "the model is loading",
  workers_failing: "the model fails to load",
  model_removed: "the model has been removed from the config",
  paused: "the pool is paused",
  waiting_for_memory: "other models hold the memory that this one needs",
  waiting_for_time: "its start time has not come",
  waiting_for_parent: "it waits for another job",
  waiting_for_file: "its file is being fetched",
  tenant_limit: "your tenant runs as many jobs as it may",
};

export { ended };
export const status = (job) => (job.cancel_requested && !ended(job) ? "cancelling" : job.status);
export const count = (number) => number.toLocaleString("en", { maximumFractionDigits: number < 10 ? 1 : 0 });
export const rate = (number) => number.toLocaleString("en", { maximumSignificantDigits: 3 });
export const between = (from, to) => Math.max(0, ((to ? Date.parse(to) : Date.now()) - Date.parse(from)) / 1000);

export function span(seconds) {
  const [size, unit] = [
    [86400, "d"],
    [3600, "h"],
    [60, "min"],
  ].find(([size]) => seconds >= 2 * size) ?? [1, "s"];
  return seconds < 1 ? `${Math.round(seconds * 1000)} ms` : `${count(seconds / size)} ${unit}`;
}

export const age = (time) => span(Math.max(1, Math.round(between(time))));
export const tokens = (usage) => usage && `${count(usage.prompt_tokens)} read, ${count(usage.output_tokens)} written`;
export const percent = (share) => `${Math.round(100 * share)}%`;
export const moment = (time) => new Date(time).toLocaleString([], { dateStyle: "short", timeStyle: "medium" });

export function clock(seconds) {
  const [hours, minutes, rest] = [seconds / 3600, (seconds / 60) % 60, seconds % 60].map(Math.floor);
  const pad = (number) => String(number).padStart(2, "0");
  return `${hours ? `${hours}:${pad(minutes)}` : minutes}:${pad(rest)}`;
}

// A job that is not yet due has no position.
export const place = ({ position }) => (position ? `position ${count(position)}` : "waiting");

export function waiting({ position, reason, eta_seconds: eta }) {
  const standing = position ? `Number ${count(position)} in the queue` : "Not due yet";
  return `${standing}: ${WAITS[reason] ?? reason}${eta ? `, about ${span(eta)} to go` : ""}.`;
}

export function progress({ done, total, unit }, over) {
  if (unit === "seconds") return over && done === total ? clock(done) : `${clock(done)} of ${clock(total ?? done)}`;
  return `${count(done)}${total && !over ? ` of ${count(total)}` : ""} ${unit}`;
}

export function textOf({ content = "" }) {
  return typeof content === "string" ? content : content.map((part) => part.text ?? "[image]").join("\n");
}

const asked = ({ prompt, messages }) => prompt ?? (messages ? textOf(messages.at(-1)) : "Token ids");
const options = (input) =>
  Object.entries(input)
    .map(([name, value]) => `${name}=${typeof value === "string" ? value : JSON.stringify(value)}`)
    .join(" ");
const GISTS = {
  generation: asked,
  beam: asked,
  image: asked,
  inspect: asked,
  speech: ({ text }) => text,
  rerank: ({ query }) => query,
  embed: ({ texts }) => texts.join(" · "),
};

/** What a job was asked, in a line. A recording's is a text node, since its name comes later. */
export function gist({ kind, input }) {
  if (kind === "whisper") return fileName(input.file_id, "A recording");
  return ((Object.hasOwn(GISTS, kind) ? GISTS[kind] : options)(input) || kind).slice(0, 200);
}
