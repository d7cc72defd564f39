// Adds a job's events up. Nothing is changed in place, so a view can tell what is new by identity.

/** @import * as api from "./stoker.js" */
/** @typedef {Record<string, any>} Fields */

import { RULES } from "./rules.js";

/** @type {Record<string, (target: Fields, field: string, value: any) => Fields>} */
const FOLDS = {
  replace: (target, field, value) => ({ ...target, [field]: value }),
  append: (target, field, value) => ({ ...target, [field]: appended(target[field], value) }),
  merge: (target, _, value) => ({ ...target, ...value }),
  deltas: (target, field, deltas) =>
    deltas.length ? { ...target, [field]: withDeltas(target[field], deltas) } : target,
};

/** @type {typeof api.ended} */
export const ended = (job) => job.status !== "queued" && job.status !== "running";

/** @param {{type: string}} event */
export const isLast = (event) => ["done", "cancel", "failed"].includes(event.type);

/** @type {typeof api.unstarted} */
export function unstarted(job, rules = RULES) {
  /** @type {any} */
  const blank = { ...job, status: ended(job) ? "queued" : job.status, result: null };
  for (const { into, on_job } of Object.values(rules)) {
    if (on_job && into in blank) blank[into] = emptied(blank[into]);
  }
  return blank;
}

/** @type {typeof api.fold} */
export function fold(job, event, rules = RULES) {
  return /** @type {any} */ (folded(job, event, rules));
}

/** @type {(job: Fields, event: {type: string, data: Fields}, rules: api.Rules) => Fields} */
function folded(job, event, rules) {
  const { type, data } = event;
  if (type === "snapshot" || isLast(event)) return data;
  if (type === "queued") return { ...job, ...data, status: "queued" };
  if (type === "started") return { ...job, ...data, status: "running", queue: null };
  if (type !== "progress") return job;
  // In the order of the rules and not of the keys, since two may change the same field.
  for (const [key, { rule, into, on_job }] of Object.entries(rules)) {
    const apply = FOLDS[rule];
    const value = data[key];
    if (!apply || value === undefined || (value === null && rule !== "replace")) continue;
    job = on_job ? apply(job, into, value) : { ...job, result: apply(job.result ?? {}, into, value) };
  }
  return job;
}

/** @param {unknown} value */
function emptied(value) {
  if (Array.isArray(value)) return [];
  return typeof value === "string" ? "" : null;
}

/** @type {(before: any, more: any) => any} Of strings or of lists. */
const appended = (before, more) => before?.concat(more) ?? more;

/** @type {(before: Fields[] | undefined, deltas: Fields[]) => Fields[]} */
function withDeltas(before, deltas) {
  const outputs = [...(before ?? [])];
  for (const { index, ...delta } of deltas) {
    while (outputs.length <= index) outputs.push({ text: "", token_ids: [], finish_reason: null });
    const output = (outputs[index] = { ...outputs[index] });
    for (const [name, value] of Object.entries(delta)) {
      if (name === "finish_reason" || name === "parsed") output[name] = value;
      else if (name === "tool_calls") output[name] = withCalls(output[name], value);
      else output[name] = appended(output[name], value);
    }
  }
  return outputs;
}

/** @type {(before: api.ToolCall[] | undefined, parts: api.ToolCall[]) => api.ToolCall[]} */
function withCalls(before, parts) {
  const calls = [...(before ?? [])];
  for (const part of parts) {
    const place = calls.findIndex((call) => call.index === part.index);
    const call = calls[place];
    if (call) {
      const text = call.function.arguments + part.function.arguments;
      calls[place] = { ...call, function: { ...call.function, arguments: text } };
    } else {
      calls.push(part);
    }
  }
  return calls;
}
