// Numbers, times and states as people read them.

import { ended } from "../v1/client/stoker.js";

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
/** A webhook is sent after the end, so until then there is still something to watch. */
export const awaitsWebhook = ({ webhook }) => webhook?.status === "pending";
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
