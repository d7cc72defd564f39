import { get, poll } from "../api.js";
import { caller } from "../caller.js";
import { empty, fill, h, loading, problems } from "../dom.js";
import { jobForm } from "../forms/job.js";
import { parseJson } from "../forms/numbers.js";
import { kinds } from "../kinds.js";

// Forms that were changed and not yet submitted. The element itself is kept, since a chosen file cannot be copied.
const drafts = new Map();
let lastKind;

/** `from` is the id of a job whose input fills the form. */
export function submitPage(signal, asked, from) {
  const [body, problem] = [h("div", {}, loading()), problems()];
  const tabs = h("nav.tabs", { "aria-label": "Kinds" });
  let isOpen = false;

  async function open() {
    if (isOpen) return;
    const [known, { data }, { tenant }, job] = await Promise.all([
      kinds(),
      get("models"),
      caller(),
      from && get(`jobs/${encodeURIComponent(from)}`, parseJson),
    ]).finally(() => fill(body));
    if (signal.aborted) return;
    const kind = known.get(job?.kind ?? asked ?? lastKind) ?? known.values().next().value;
    [lastKind, isOpen] = [kind.name, true];
    const tab = (name) => h("a", { href: `#/new/${name}`, ariaCurrent: name === kind.name ? "page" : null }, name);
    fill(tabs, [...known.keys()].map(tab));
    const models = data.filter(({ task }) => task === kind.task);
    if (!models.length) return fill(body, empty(`No model with task "${kind.task}" is configured.`));
    // By tenant, so that whoever signs in next does not see it.
    show(JSON.stringify([tenant, kind.name, from]), kind, models, job);
  }

  function show(name, kind, models, job) {
    const form = drafts.get(name) ?? jobForm(kind, models, job);
    const keep = () => drafts.set(name, form);
    form.oninput = keep;
    // Even an unchanged form holds the key of a submit whose answer was lost.
    form.addEventListener("submit", keep);
    form.onreset = () => {
      drafts.delete(name);
      show(name, kind, models, job);
    };
    form.onaccepted = ({ id }) => {
      drafts.delete(name);
      if (form.isConnected) location.assign(`#/jobs/${id}`);
    };
    fill(body, form);
  }

  // Until it opens, which outlasts an outage.
  poll(signal, 2000, open, problem);
  return [h("div.title", {}, h("h1", {}, "New job")), tabs, problem, body];
}
