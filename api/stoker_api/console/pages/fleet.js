import { get, poll, post } from "../api.js";
import { action, badge, empty, fill, h, loading, problems, redraw, syncRows, table } from "../dom.js";
import { plot, WINDOW_SECONDS } from "../plot.js";
import * as words from "../words.js";

// Work counts when its attempt ends, so a rate needs several samples to be steady.
const RATE_SECONDS = 10;

export function fleetPage(signal) {
  const [readProblem, problem] = [problems(), problems()];
  const pools = table("pools", "Model", "State", "Queued", "Running", "Workers", "Wanted");
  const workers = table("workers", "Worker", "Model", "State", "Slots in use", "KV cache", "Up", "Action");
  const [plots, note, scope, body] = [h("div.plots"), h("div"), h("small"), h("div", {}, loading())];
  const samples = [];
  let admin = true;

  async function read() {
    const listed = admin && (await get("workers").catch(refusedToTenants));
    const [{ data: queues }, { data: usage }] = await Promise.all([
      get("pools"),
      get(`usage?days=3660&all_tenants=${admin}`),
    ]);
    const total = (rows, name) => rows.reduce((sum, row) => sum + row[name], 0);
    const time = performance.now() / 1000;
    samples.push({
      time,
      queued: total(queues, "queued"),
      jobs: total(usage, "jobs"),
      tokens: total(usage, "output_tokens"),
    });
    while (samples[0].time < time - WINDOW_SECONDS) samples.shift();
    const depth = samples.map(({ time, queued }) => [time, queued]);
    fill(
      plots,
      plot("Queued jobs", depth),
      plot("Jobs a second", rates("jobs")),
      plot("Tokens a second", rates("tokens")),
    );
    scope.textContent = `Since this page was opened. Throughput is ${admin ? "all tenants'" : "your tenant's"}, counted as attempts end.`;
    syncRows(
      pools.tBodies[0],
      queues.map((pool) => ({ id: pool.model, ...pool })),
      poolCells,
    );
    syncRows(workers.tBodies[0], listed?.data ?? [], workerCells);
    workers.hidden = !listed?.data?.length;
    redraw(
      note,
      [workers.hidden, admin],
      () => workers.hidden && empty(admin ? "No worker is running." : "Only an admin's key can list workers."),
    );
    redraw(body, true, () => [plots, scope, h("h2", {}, "Pools"), pools, h("h2", {}, "Workers"), workers, note]);
  }

  function refusedToTenants(error) {
    if (error.status !== 403) throw error;
    admin = false;
  }

  function rates(name) {
    return samples.slice(1).map((sample) => {
      const earlier = samples.find(({ time }) => time >= sample.time - RATE_SECONDS);
      return [sample.time, (sample[name] - earlier[name]) / (sample.time - earlier.time) || 0];
    });
  }

  function workerCells(worker) {
    const state = worker.parked && !worker.running ? "parked" : worker.parked ? "draining" : worker.state;
    const confirm = `Drain ${worker.id}? Its jobs move to other workers, and it takes no more until it is resumed.`;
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
        worker.parked,
        () =>
          worker.parked
            ? action("Resume", resume, problem, { className: ".quiet", name: `Resume ${worker.id}` })
            : action("Drain", drain, problem, { confirm, className: ".quiet", name: `Drain ${worker.id}` }),
      ],
    ];
  }

  const refresh = poll(signal, 1500, () => read().finally(() => body.drawnFor || fill(body)), readProblem);
  return [h("div.title", {}, h("h1", {}, "Fleet")), readProblem, problem, body];
}

function poolCells(pool) {
  const note = pool.detail ?? pool.error;
  return [
    [pool.model, () => h("a", { href: `#/jobs?${new URLSearchParams({ model: pool.model })}` }, pool.model)],
    [[pool.state, note], () => [badge(pool.state), note && h("small", {}, note)]],
    ...[pool.queued, pool.running, pool.workers, pool.desired_workers].map((number) => [words.count(number)]),
  ];
}
