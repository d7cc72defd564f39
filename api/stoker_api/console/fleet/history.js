// The stored history of the queues, as plots.

import { h } from "../dom.js";
import { plot } from "../plot.js";
import * as words from "../words.js";

const RANGES = { 10: "10 minutes", 60: "hour", 1440: "24 hours" };
const PLOTS = [
  ["Queued jobs", "queued"],
  ["Wait to start", "wait_seconds", words.span],
  ["Cache hits", "cache_hit_rate", words.percent],
  ["Jobs a second", "succeeded_per_second", words.rate],
  ["Tokens a second", "tokens_per_second", words.rate],
  ["Failures a second", "failed_per_second", words.rate],
];
// A step may pass with no sample by chance, and the newest may have none yet.
const STEPS_FOR_A_GAP = 2.5;

/** The range that a page's address names, in minutes and in words. */
export function rangeOf(query) {
  const minutes = Object.hasOwn(RANGES, query.get("minutes")) ? query.get("minutes") : "60";
  return { minutes, words: `the last ${RANGES[minutes]}` };
}

export function rangeLinks(section, { minutes: chosen }) {
  const link = ([minutes, name]) =>
    h("a", { href: `#/${section}?minutes=${minutes}`, ariaCurrent: minutes === chosen ? "page" : null }, `Last ${name}`);
  return h("nav.tabs.ranges", { "aria-label": "Time" }, Object.entries(RANGES).map(link));
}

/** `history` was read this many seconds ago. */
export function plots({ data, step_seconds: step, until }, secondsOld) {
  const ago = (point) => words.between(point.at, until) + secondsOld;
  const longest = STEPS_FOR_A_GAP * step;
  return PLOTS.map(([title, name, format]) => {
    const points = data.flatMap((point, index) => {
      const next = index + 1 < data.length ? ago(data[index + 1]) : 0;
      const known = [ago(point), point[name]];
      return ago(point) - next > longest ? [known, [next, null]] : [known];
    });
    return plot(title, points, format);
  });
}

/** A map from each tenant or each model to its failed jobs. */
export function failuresBy(name, { totals }) {
  const failures = new Map();
  for (const total of totals) failures.set(total[name], (failures.get(total[name]) ?? 0) + total.failed);
  return failures;
}
