// The settings of an earlier job that have no field.

import { check } from "../dom.js";
import { between } from "../words.js";

/** A box that keeps them, which a job that has none does not get, and `read`. */
export function keptSettings(job) {
  const settings = [
    ["metadata", "metadata", Object.keys(job.metadata).length > 0 && job.metadata],
    ["deadline", "deadline_seconds", job.deadline_at && between(job.created_at, job.deadline_at)],
    ["retention", "retention_seconds", job.retention_seconds],
    ["webhook", "webhook", job.webhook && { url: job.webhook.url }],
  ].filter(([, , value]) => value);
  if (!settings.length) return;
  const list = new Intl.ListFormat("en-GB").format(settings.map(([label]) => label));
  const element = check(`Keep the job's ${list}`, { checked: true });
  const values = Object.fromEntries(settings.map(([, name, value]) => [name, value]));
  return { element, read: () => (element.control.checked ? values : {}) };
}
