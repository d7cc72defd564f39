import { get, poll, post } from "../api.js";
import { caller } from "../caller.js";
import { fill, h, loading, problems, redraw } from "../dom.js";
import { addModelForm } from "../fleet/add-model.js";
import { eventsTable } from "../fleet/events.js";
import { failuresBy, plots, rangeLinks, rangeOf } from "../fleet/history.js";
import { memoryBars } from "../fleet/memory.js";
import { poolsTable } from "../fleet/pools.js";
import { workersTable } from "../fleet/workers.js";

// The server samples no more often.
const HISTORY_SECONDS = 8;
const EVENTS_SHOWN = 20;

export function fleetPage(signal, query) {
  const [readProblem, problem, range] = [problems(), problems(), rangeOf(query)];
  const change = (path) => post(path).then(refresh);
  const [pools, updatePools] = poolsTable(change, range, problem);
  const [workers, updateWorkers] = workersTable(change, problem);
  const [events, updateEvents] = eventsTable();
  const [load, memory, body] = [h("div.plots"), h("div"), h("div", {}, loading())];
  let [history, readAt] = [null, -Infinity];
  const secondsOld = () => (performance.now() - readAt) / 1000;
  const drawPlots = () => history && fill(load, plots(history, secondsOld()));

  async function read() {
    const admin = (await caller()).role === "admin";
    const [{ data: queues }] = await Promise.all([get("pools"), readHistory(admin), admin && readWorkers()]);
    updatePools(queues, failuresBy("model", history), admin);
    redraw(body, true, () => [
      load,
      h("small", {}, admin ? "Of all tenants' jobs." : "Of your tenant's jobs."),
      [h("h2", {}, "Pools"), pools],
      admin && [addModelForm(refresh), h("h2", {}, "Workers"), workers, memory, events],
    ]);
  }

  async function readHistory(admin) {
    if (secondsOld() < HISTORY_SECONDS) return;
    history = await get(`history?minutes=${range.minutes}&all_tenants=${admin}`);
    readAt = performance.now();
    drawPlots();
  }

  async function readWorkers() {
    const [listed, happened] = await Promise.all([get("workers"), get(`history/workers?limit=${EVENTS_SHOWN}`)]);
    updateWorkers(listed.data);
    updateEvents(happened.data);
    const held = listed.data.map((worker) => worker.memory);
    redraw(memory, held, () => memoryBars(listed.data));
  }

  // Time goes on while no answer comes.
  const ticking = setInterval(drawPlots, 2000);
  signal.addEventListener("abort", () => clearInterval(ticking));
  const refresh = poll(signal, 2000, () => read().finally(() => body.drawnFor || fill(body)), readProblem);
  return [h("div.title", {}, h("h1", {}, "Fleet"), rangeLinks("fleet", range)), readProblem, problem, body];
}
