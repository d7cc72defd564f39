import { get, poll, post, stoker } from "../api.js";
import { action, badge, empty, fill, h, loading, problems, redraw, syncRows, table } from "../dom.js";
import { apiQuery, filterForm } from "../forms/filters.js";
import { gist } from "../inputs.js";
import { listen } from "../live.js";
import * as words from "../words.js";

const CANCEL_FILTERS = ["status", "kind", "model", "group"];
const SEARCH_MILLISECONDS = 10_000;

export function jobsPage(signal, query) {
  const [readProblem, problem] = [problems(), problems()];
  const list = table("jobs", "Job", "Kind", "Model", "Status", "Progress", "Age", "Action");
  const [state, pager, bulk] = [
    h("div", {}, loading()),
    h("nav.pager", { "aria-label": "More jobs" }),
    h("div.actions"),
  ];
  const form = filterForm(query, () => {
    query = new URLSearchParams(filters());
    // Not a navigation, which would take the focus from the control.
    history.replaceState(null, "", `#/jobs${query.size ? "?" : ""}${query}`);
    refreshNow();
  });
  const filters = () => Object.fromEntries([...new FormData(form)].filter(([, value]) => value));
  const link = (label, cursors) => {
    const target = new URLSearchParams([...Object.entries(filters()), ...cursors.map((cursor) => ["after", cursor])]);
    return h("a.button", { href: `#/jobs?${target}` }, label);
  };
  let nextSearch = 0;

  async function read() {
    // A search costs the server far more than a plain list.
    if (Date.now() < nextSearch) return;
    const asked = query;
    const page = await get(`jobs?brief=true&${apiQuery(asked)}`).finally(() => state.drawnFor || fill(state));
    if (asked !== query) return;
    const { data: jobs, next, searched_to: searchedTo } = page;
    nextSearch = query.has("q") ? Date.now() + SEARCH_MILLISECONDS : 0;
    list.hidden = !jobs.length;
    syncRows(list.tBodies[0], jobs, cells);
    redraw(state, [list.hidden, query.size], () => list.hidden && nothing(query.size));
    // The address holds the cursor of each page on the way here.
    const cursors = query.getAll("after");
    redraw(pager, [next, searchedTo, `${query}`, jobs.length], () => [
      jobs.length > 0 && h("span.faint", {}, position(cursors.length + 1, jobs.length, next)),
      searchedTo && h("span", {}, `Looked back to ${new Date(searchedTo).toLocaleString()}.`),
      cursors.length > 1 && link("Newest", []),
      cursors.length > 0 && link("Newer", cursors.slice(0, -1)),
      next && link(searchedTo ? "Look further back" : "Older", [...cursors, next]),
    ]);
    const cancellable =
      jobs.some((job) => !words.ended(job)) && Object.keys(filters()).every((name) => CANCEL_FILTERS.includes(name));
    redraw(bulk, [cancellable, filters()], () => [
      cancellable && cancelMany(),
      h("a.button.primary", { href: "#/new" }, "New job"),
    ]);
  }

  function refreshNow() {
    nextSearch = 0;
    refresh();
  }

  function cancelMany() {
    const all = !Object.keys(filters()).length;
    const confirm = `Cancel every unfinished job${all ? "" : " that matches these filters"}?`;
    const act = () => post("jobs/cancel", { all, ...filters() }).then(refresh);
    return action(all ? "Cancel all" : "Cancel matching", act, problem, { confirm });
  }

  function cells(job) {
    const cancel = () => post(`jobs/${job.id}/cancel`).then(refreshNow);
    const stoppable = !words.ended(job) && !job.cancel_requested && !job.tenant;
    return [
      [[job.id, job.input], () => (job.tenant ? othersJob(job) : h("a", { href: `#/jobs/${job.id}` }, gist(job)))],
      [job.kind],
      [job.model],
      [words.status(job), () => badge(words.status(job))],
      [
        job.queue
          ? words.place(job.queue)
          : (job.error?.code ?? (job.progress && words.progress(job.progress, words.ended(job)))),
      ],
      [words.age(job.created_at)],
      [
        stoppable,
        () => stoppable && action("Cancel", cancel, problem, { className: ".quiet", name: `Cancel ${job.id}` }),
      ],
    ];
  }

  list.hidden = true;
  // Changes of status come over the socket. Progress and age are polled.
  const refresh = poll(signal, 2000, read, readProblem);
  listen(signal, (options) => stoker.watch(options), refresh);
  return [h("div.title", {}, h("h1", {}, "Jobs"), bulk), form, readProblem, problem, state, list, pager];
}

/** Counting every match would cost as much as reading them. */
function position(page, shown, hasMore) {
  const jobs = `${words.count(shown)} ${shown === 1 ? "job" : "jobs"}`;
  if (page === 1 && !hasMore) return `${jobs} in all.`;
  return `${jobs} on page ${page}${hasMore ? "" : ", the last"}.`;
}

function othersJob(job) {
  // Another tenant's file has no name that an admin may read.
  const isShown = job.kind !== "whisper" && Object.keys(job.input).length > 0;
  return `${job.tenant}: ${isShown ? gist(job) : job.id}`;
}

function nothing(filtered) {
  if (filtered) return empty("No jobs match these filters.");
  return empty(
    "No jobs yet. They appear here as they are submitted. ",
    h("a", { href: "#/new" }, "Submit the first one."),
  );
}
