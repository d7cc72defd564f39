// How many of the tenant's jobs have failed in the last hour, by model.

import { get } from "../api.js";
import { between } from "../words.js";

const HOUR_SECONDS = 3600;
const MOST_JOBS = 200;
// Less often than the page polls, to spare the tenant's rate limit.
const REREAD_SECONDS = 10;

/** Gives a function that returns a map from each model to its count, as text. */
export function recentFailures() {
  let [counts, readAt] = [new Map(), -Infinity];
  return async () => {
    if (performance.now() - readAt < REREAD_SECONDS * 1000) return counts;
    const { data, next } = await get(`jobs?status=failed&brief=true&limit=${MOST_JOBS}`);
    const recent = data.filter((job) => between(job.finished_at) < HOUR_SECONDS);
    const prefix = next && recent.length === data.length ? "At least " : "";
    const byModel = Map.groupBy(recent, (job) => job.model);
    counts = new Map([...byModel].map(([model, jobs]) => [model, `${prefix}${jobs.length}`]));
    readAt = performance.now();
    return counts;
  };
}
