// Samples of the queue and of the work done, as points for a plot.

import { get } from "../api.js";
import { WINDOW_SECONDS } from "../plot.js";

// A rate needs several samples to be steady.
const RATE_SECONDS = 10;
// Nothing is known of a longer time between two samples.
const GAP_SECONDS = 6;

const now = () => performance.now() / 1000;
const total = (rows, name) => rows.reduce((sum, row) => sum + row[name], 0);

export function loadHistory() {
  const samples = [];

  async function sample(pools, allTenants) {
    // Usage first: a job that ends between the two reads is then missed once, and never counted twice.
    const { data: usage } = await get(`usage?days=3660&all_tenants=${allTenants}`);
    const tokens = total(usage, "output_tokens") + (total(pools, "running") && (await tokensInProgress()));
    const [time, last] = [now(), samples.at(-1)];
    samples.push({
      time,
      stretchStart: last && time - last.time <= GAP_SECONDS ? last.stretchStart : time,
      queued: total(pools, "queued"),
      jobs: total(usage, "jobs"),
      tokens: Math.max(tokens, last?.tokens ?? 0),
    });
    while (samples[0].time < time - WINDOW_SECONDS) samples.shift();
  }

  /** With a null in each gap, and at the end if the last sample is old. */
  function points(valueOf) {
    const gap = (time) => [time, null];
    const known = samples.flatMap((sample) => [
      ...(sample.time === sample.stretchStart ? [gap(sample.time)] : []),
      [sample.time, valueOf(sample)],
    ]);
    if (now() - samples.at(-1)?.time > GAP_SECONDS) known.push(gap(now()));
    return known.filter(([time]) => time >= known.at(-1)[0] - WINDOW_SECONDS);
  }

  function rate(sample, name) {
    const earlier = samples.find(({ time }) => time >= Math.max(sample.stretchStart, sample.time - RATE_SECONDS));
    return earlier === sample ? null : (sample[name] - earlier[name]) / (sample.time - earlier.time);
  }

  return {
    sample,
    levels: (name) => points((sample) => sample[name]),
    rates: (name) => points((sample) => rate(sample, name)),
  };
}

/** Usage counts an attempt when it ends. A later attempt's progress includes tokens that usage already has. */
async function tokensInProgress() {
  const { data: running } = await get("jobs?status=running&brief=true&limit=1000");
  const counted = running.filter(({ attempt, progress }) => attempt === 1 && progress?.unit === "tokens");
  return counted.reduce((sum, { progress }) => sum + progress.done, 0);
}
