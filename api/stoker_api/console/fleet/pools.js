// The table of pools.

import { action, badge, h, syncRows, table } from "../dom.js";
import * as words from "../words.js";

/** Returns the table, and a function that brings it up to date. `change` posts to a path. */
export function poolsTable(change, range, problem) {
  const pools = table("pools", "Model", "State", "Queued", "Running", "Workers", "Wanted", "Action");

  function cells(pool, failed, admin) {
    const { model, state, failing_since: since } = pool;
    const tenants = admin && { tenant: words.EVERY_TENANT };
    const jobs = (more) => `#/jobs?${new URLSearchParams({ model, ...tenants, ...more })}`;
    const notes = [since && `Since ${words.moment(since)}.`, pool.detail ?? errorOf(pool)].filter(Boolean).join(" ");
    const failures = () => {
      const href = jobs({ status: "failed" });
      return h("small", {}, h("a.failures", { href }, `${words.count(failed)} failed in ${range.words}`));
    };
    const label = state === "paused" ? "Resume" : "Pause";
    const toggle = () => change(`pools/${encodeURIComponent(model)}/${label.toLowerCase()}`);
    return [
      [[model, admin], () => h("a", { href: jobs() }, model)],
      [[state, notes, failed], () => [badge(state), notes && h("small", {}, notes), failed > 0 && failures()]],
      ...[pool.queued, pool.running, pool.workers, pool.desired_workers].map((number) => [words.count(number)]),
      [[admin, label], () => admin && action(label, toggle, problem, { className: ".quiet", name: `${label} ${model}` })],
    ];
  }

  function update(listed, failures, admin) {
    const rows = listed.map((pool) => ({ id: pool.model, ...pool }));
    syncRows(pools.tBodies[0], rows, (pool) => cells(pool, failures.get(pool.model), admin));
  }
  return [pools, update];
}

function errorOf({ state, error }) {
  return error && !["failing", "removed"].includes(state) ? `Its last load failed: ${error}` : error;
}
