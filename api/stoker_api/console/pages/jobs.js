import { get, poll, post, stoker } from "../api.js";
import { action, badge, empty, field, fill, h, loading, options, problems, redraw, syncRows, table } from "../dom.js";
import { kinds } from "../kinds.js";
import { listen } from "../live.js";
import * as words from "../words.js";

const FILTERS = ["status", "kind", "model", "group"];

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
    refresh();
  });
  const filters = () => Object.fromEntries([...new FormData(form)].filter(([, value]) => value));
  const link = (label, more) =>
    h("a.button", { href: `#/jobs?${new URLSearchParams({ ...filters(), ...more })}` }, label);

  async function read() {
    const asked = new URLSearchParams([...query].filter(([name]) => [...FILTERS, "after"].includes(name)));
    const { data: jobs, next } = await get(`jobs?brief=true&${asked}`).finally(() => state.drawnFor || fill(state));
    list.hidden = !jobs.length;
    syncRows(list.tBodies[0], jobs, cells);
    redraw(state, [list.hidden, query.size], () => list.hidden && nothing(query.size));
    redraw(pager, [next, `${query}`], () => [
      query.has("after") && link("Newest"),
      next && link("Older", { after: next }),
    ]);
    const unfinished = jobs.some((job) => !words.ended(job));
    redraw(bulk, [unfinished, filters()], () => [
      unfinished && cancelMany(),
      h("a.button.primary", { href: "#/new" }, "New job"),
    ]);
  }

  function cancelMany() {
    const all = !Object.keys(filters()).length;
    const confirm = `Cancel every unfinished job${all ? "" : " that matches these filters"}?`;
    const act = () => post("jobs/cancel", { all, ...filters() }).then(refresh);
    return action(all ? "Cancel all" : "Cancel matching", act, problem, { confirm });
  }

  function cells(job) {
    const cancel = () => post(`jobs/${job.id}/cancel`).then(refresh);
    const stoppable = !words.ended(job) && !job.cancel_requested;
    return [
      [job.id, () => h("a", { href: `#/jobs/${job.id}` }, words.gist(job))],
      [job.kind],
      [job.model],
      [words.status(job), () => badge(words.status(job))],
      [
        job.queue
          ? `number ${words.count(job.queue.position)}`
          : (job.error?.code ?? (job.progress && words.progress(job.progress, words.ended(job)))),
      ],
      [words.span(Math.max(1, Math.round(words.between(job.created_at))))],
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

function filterForm(query, onchange) {
  const select = (name, names) =>
    fill(h("select", { name }), options([...new Set([...names, query.get(name)])].filter(Boolean), "Any"));
  const [status, kind, model] = [select("status", words.STATUSES), select("kind", []), select("model", [])];
  const group = h("input", { name: "group", type: "search", placeholder: "Any" });
  for (const control of [status, kind, model, group]) control.value = query.get(control.name) ?? "";
  const offer = (control, names) => control.append(...options(names.filter((name) => name !== control.value))[1]);
  // The list of jobs reports any failure.
  Promise.all([kinds(), get("models")]).then(
    ([known, { data }]) => {
      offer(kind, [...known.keys()]);
      offer(
        model,
        data.map(({ id }) => id),
      );
    },
    () => {},
  );
  const onsubmit = (event) => event.preventDefault();
  const fields = [field("Status", status), field("Kind", kind), field("Model", model), field("Group", group)];
  return h("form.filters", { role: "search", onchange, onsubmit }, fields);
}

function nothing(filtered) {
  if (filtered) return empty("No jobs match these filters.");
  return empty(
    "No jobs yet. They appear here as they are submitted. ",
    h("a", { href: "#/new" }, "Submit the first one."),
  );
}
