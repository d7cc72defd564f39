// Adds a job's events up, by the rules that its kind declares.

const RULES = {
  replace: (target, field, value) => (target[field] = value),
  append: (target, field, value) => (target[field] = target[field]?.concat(value) ?? value),
  merge: (target, _, value) => Object.assign(target, value),
  deltas(target, field, deltas) {
    for (const { index, ...delta } of deltas) extend(((target[field] ??= [])[index] ??= { text: "" }), delta);
  },
};

/** The job as it was before its first event. */
export function unstarted(job, kind) {
  const own = Object.values(kind?.progress ?? {}).filter(({ on_job }) => on_job);
  return { ...job, result: null, ...Object.fromEntries(own.map(({ into }) => [into, null])) };
}

/** The job after an event. */
export function fold(job, kind, { type, data }) {
  if (["snapshot", "done", "cancel", "failed"].includes(type)) return data;
  if (type === "queued" || type === "started") job.status = type === "queued" ? "queued" : "running";
  if (type !== "progress") return job;
  for (const [key, { rule, into, on_job }] of Object.entries(kind?.progress ?? {})) {
    if (data[key] != null) RULES[rule]?.(on_job ? job : (job.result ??= {}), into, data[key]);
  }
  return job;
}

function extend(target, delta) {
  for (const [name, value] of Object.entries(delta)) {
    if (name === "finish_reason" || name === "parsed") target[name] = value;
    else if (name === "tool_calls") for (const part of value) appendCall((target[name] ??= []), part);
    else RULES.append(target, name, value);
  }
}

function appendCall(calls, part) {
  if (calls[part.index]) calls[part.index].function.arguments += part.function.arguments;
  else calls[part.index] = part;
}
