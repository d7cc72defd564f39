import { get, poll, post, retrying } from "../api.js";
import { action, badge, facts, fill, h, loading, problems, redraw } from "../dom.js";
import { graph } from "../views/graph.js";
import * as words from "../words.js";
import { listingPage } from "./listing.js";

export function workflowsPage(signal, query) {
  const cells = (flow) => {
    const steps = Object.values(flow.steps);
    return [
      [flow.id, () => h("a", { href: `#/workflows/${flow.id}` }, Object.keys(flow.steps).join(", "))],
      [words.status(flow), () => badge(words.status(flow))],
      [`${steps.filter(({ status }) => status === "succeeded").length} of ${steps.length}`],
      [words.age(flow.created_at)],
    ];
  };
  return listingPage(signal, query, {
    title: "Workflows",
    section: "workflows",
    headings: ["Workflow", "Status", "Steps done", "Age"],
    cells,
    whenEmpty: ["No workflows yet. Start one with ", h("code", {}, "stoker workflow FILE"), "."],
  });
}

export function workflowPage(signal, id) {
  const path = `workflows/${encodeURIComponent(id)}`;
  const [readProblem, problem] = [problems(), problems()];
  const [state, buttons, body] = [h("span", { role: "status" }), h("div.actions"), h("div.stack", {}, loading())];
  const [errors, items, details] = [h("div"), h("section.card.items"), h("section.card")];
  let flow, update;

  async function read() {
    if (flow && words.ended(flow) && !words.awaitsWebhook(flow)) return;
    flow = await get(path).finally(() => update || fill(body));
    if (!update) {
      let steps;
      [steps, update] = graph(flow.steps);
      fill(body, errors, steps, items, details);
    }
    update(flow.steps);
    redraw(state, words.status(flow), () => badge(words.status(flow)));
    redraw(buttons, flow.status, () => [
      h("a.button", { href: `#/jobs?group=${flow.id}` }, "Its jobs"),
      !words.ended(flow) && action("Cancel", cancel, problem, { confirm: "Cancel this workflow and its jobs?" }),
      words.ended(flow) && flow.status !== "succeeded" && action("Retry what is left", retry, problem),
    ]);
    const failed = Object.entries(flow.steps).filter(([, step]) => step.error);
    redraw(errors, failed, () => failed.map(([name, { error }]) => h("p.problem", {}, `${name}: ${error.message}`)));
    // "Its jobs" goes by group, and so lacks those that a retry shares or that a step puts in a group of its own.
    const several = Object.entries(flow.steps).filter(([, { jobs }]) => jobs.length > 1);
    const sizes = several.map(([name, { jobs }]) => [name, jobs.length]);
    items.hidden = !several.length;
    redraw(items, sizes, () => several.map(jobLinks));
    const known = [
      ["Id", flow.id],
      ["Submitted", new Date(flow.created_at).toLocaleString()],
      ["Retry of", flow.retry_of, `#/workflows/${flow.retry_of}`],
      ["Tokens", words.tokens(flow.usage)],
      ["Webhook", flow.webhook?.status],
    ];
    redraw(details, known, () => facts(known));
  }

  const cancel = () => post(`${path}/cancel`).then(refresh);
  const retry = retrying("workflows", id);
  const refresh = poll(signal, 1000, read, readProblem);
  return [h("div.title", {}, h("h1", {}, "Workflow"), state, buttons), readProblem, problem, body];
}

function jobLinks([name, { jobs }]) {
  const links = jobs.map((id, index) => [h("a", { href: `#/jobs/${id}` }, words.count(index + 1)), " "]);
  return h("details", {}, h("summary", {}, `The ${words.count(jobs.length)} jobs of ${name}`), h("p", {}, links));
}
