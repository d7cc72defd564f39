// The table of workers.

import { action, badge, empty, h, syncRows, table } from "../dom.js";
import * as words from "../words.js";

/** Returns the element, and a function that brings it up to date. `change` posts to a path. */
export function workersTable(change, problem) {
  const workers = table("workers", "Worker", "Model", "State", "Slots in use", "KV cache", "Up", "Action");
  const none = empty("No worker is running.");

  function cells(worker, last) {
    const state = worker.parked && !worker.running ? "parked" : worker.parked ? "draining" : worker.state;
    return [
      [worker.id, () => [worker.id, h("small", {}, `${worker.host}, pid ${worker.pid}`)]],
      [worker.model],
      [[state, worker.detail], () => [badge(state), worker.detail && h("small", {}, worker.detail)]],
      [`${worker.running} of ${worker.slots}`],
      [worker.engine.kv_usage === undefined ? "" : words.percent(worker.engine.kv_usage)],
      [words.age(worker.started_at)],
      [[worker.parked, last], () => button(worker, last)],
    ];
  }

  function button({ id, model, parked }, last) {
    const label = parked ? "Resume" : "Drain";
    const question = last
      ? `${id} is the last worker of ${model}, whose jobs will wait until one is resumed or started. Drain it?`
      : `Drain ${id}? Its jobs move to other workers, and it takes no more until it is resumed.`;
    const act = () => change(`workers/${encodeURIComponent(id)}/${label.toLowerCase()}`);
    return action(label, act, problem, { confirm: !parked && question, className: ".quiet", name: `${label} ${id}` });
  }

  function update(listed) {
    syncRows(workers.tBodies[0], listed, (worker) => cells(worker, isLast(worker, listed)));
    workers.hidden = !listed.length;
    none.hidden = !workers.hidden;
  }
  return [h("div", {}, workers, none), update];
}

function isLast(worker, all) {
  const serves = ({ model, parked, state }) => model === worker.model && !parked && state !== "draining";
  return !all.some((other) => other.id !== worker.id && serves(other));
}
