import { get, poll, post } from "../api.js";
import { caller } from "../caller.js";
import { action, badge, empty, fill, h, loading, problems, redraw, syncRows, table } from "../dom.js";
import { recentFailures } from "../fleet/failures.js";
import { loadHistory } from "../fleet/history.js";
import { plot } from "../plot.js";
import * as words from "../words.js";

export function fleetPage(signal) {
  const [readProblem, problem] = [problems(), problems()];
  const pools = table("pools", "Model", "State", "Queued", "Running", "Workers", "Wanted");
  const workers = table("workers", "Worker", "Model", "State", "Slots in use", "KV cache", "Up", "Action");
  const [plots, note, scope, body] = [h("div.plots"), h("div"), h("small"), h("div", {}, loading())];
  const [history, readFailures] = [loadHistory(), recentFailures()];

  async function read() {
    const admin = (await caller()).role === "admin";
    const [{ data: queues }, { data: listed }, failures] = await Promise.all([
      get("pools"),
      admin ? get("workers") : { data: [] },
      readFailures(),
    ]);
    await history.sample(queues, admin);
    drawPlots();
    scope.textContent = admin
      ? "Since this page was opened. Throughput is all tenants'. Other tenants' tokens count as their attempts end."
      : "Since this page was opened. Throughput is your tenant's.";
    syncRows(
      pools.tBodies[0],
      queues.map((pool) => ({ id: pool.model, ...pool })),
      (pool) => poolCells(pool, failures.get(pool.model)),
    );
    syncRows(workers.tBodies[0], listed, (worker) => workerCells(worker, isLast(worker, listed)));
    workers.hidden = !listed.length;
    redraw(
      note,
      [workers.hidden, admin],
      () => workers.hidden && empty(admin ? "No worker is running." : "Only an admin's key can list workers."),
    );
    redraw(body, true, () => [plots, scope, h("h2", {}, "Pools"), pools, h("h2", {}, "Workers"), workers, note]);
  }

  function drawPlots() {
    fill(
      plots,
      plot("Queued jobs", history.levels("queued")),
      plot("Jobs a second", history.rates("jobs")),
      plot("Tokens a second", history.rates("tokens")),
    );
  }

  function workerCells(worker, last) {
    const state = worker.parked && !worker.running ? "parked" : worker.parked ? "draining" : worker.state;
    const confirm = last
      ? `${worker.id} is the last worker of ${worker.model}, whose jobs will wait until one is resumed or started. Drain it?`
      : `Drain ${worker.id}? Its jobs move to other workers, and it takes no more until it is resumed.`;
    const drain = () => post(`workers/${encodeURIComponent(worker.id)}/drain`).then(refresh);
    const resume = () => post(`workers/${encodeURIComponent(worker.id)}/resume`).then(refresh);
    return [
      [worker.id, () => [worker.id, h("small", {}, `${worker.host}, pid ${worker.pid}`)]],
      [worker.model],
      [[state, worker.detail], () => [badge(state), worker.detail && h("small", {}, worker.detail)]],
      [`${worker.running} of ${worker.slots}`],
      [worker.engine.kv_usage === undefined ? "" : `${Math.round(100 * worker.engine.kv_usage)}%`],
      [words.span(Math.max(1, Math.round(words.between(worker.started_at))))],
      [
        [worker.parked, last],
        () =>
          worker.parked
            ? action("Resume", resume, problem, { className: ".quiet", name: `Resume ${worker.id}` })
            : action("Drain", drain, problem, { confirm, className: ".quiet", name: `Drain ${worker.id}` }),
      ],
    ];
  }

  // Time goes on while no answer comes.
  const ticking = setInterval(drawPlots, 1000);
  signal.addEventListener("abort", () => clearInterval(ticking));
  const refresh = poll(signal, 2000, () => read().finally(() => body.drawnFor || fill(body)), readProblem);
  return [h("div.title", {}, h("h1", {}, "Fleet")), readProblem, problem, body];
}

function isLast(worker, all) {
  const serves = ({ model, parked, state }) => model === worker.model && !parked && state !== "draining";
  return !all.some((other) => other.id !== worker.id && serves(other));
}

function poolCells(pool, failed) {
  const note = pool.detail ?? pool.error;
  const href = `#/jobs?${new URLSearchParams({ status: "failed", model: pool.model })}`;
  const failures = () => h("small", {}, h("a.failures", { href }, `${failed} of your jobs failed in the last hour`));
  return [
    [pool.model, () => h("a", { href: `#/jobs?${new URLSearchParams({ model: pool.model })}` }, pool.model)],
    [[pool.state, note, failed], () => [badge(pool.state), note && h("small", {}, note), failed && failures()]],
    ...[pool.queued, pool.running, pool.workers, pool.desired_workers].map((number) => [words.count(number)]),
  ];
}
