import { get, submit } from "../api.js";
import { empty, field, fill, h, loading, options, problems } from "../dom.js";
import { schemaForm } from "../forms/schema.js";
import { area, line, number, row, tailoredForm, valuesOf } from "../forms/tailored.js";
import { kinds } from "../kinds.js";

export function submitPage(signal, asked) {
  const [body, problem] = [h("div", {}, loading()), problems()];
  const tabs = h("nav.tabs", { "aria-label": "Kinds" });
  Promise.all([kinds(), get("models")]).then(
    ([known, { data }]) => {
      const kind = known.get(asked) ?? known.values().next().value;
      const tab = (name) => h("a", { href: `#/new/${name}`, ariaCurrent: name === kind.name ? "page" : null }, name);
      fill(tabs, [...known.keys()].map(tab));
      const models = data.filter(({ task }) => task === kind.task);
      fill(
        body,
        models.length ? form(signal, kind, models) : empty(`No model with task "${kind.task}" is configured.`),
      );
    },
    (error) => fill(body, problem.show(error)),
  );
  return [h("div.title", {}, h("h1", {}, "New job")), tabs, body];
}

function form(signal, kind, models) {
  const [problem, button, fields] = [problems(), h("button.primary", {}, "Submit"), h("div")];
  const more = area("", '{"seed": 7}', false);
  const model = h("select", { name: "model" }, options(models.map(({ id }) => id)));
  const general = [model, number("priority", "0"), line("group", "")];
  const settings = row(field("Model", model), field("Priority", general[1]), field("Group", general[2]));
  const extra = h("details", {}, h("summary", {}, "More options"), field("Any other input options, as JSON", more));

  const tailored = tailoredForm(kind.name);
  let own;
  model.onchange = () => {
    if (own && tailored) return;
    own = tailored ?? schemaForm(models[model.selectedIndex].input_schema ?? kind.input_schema);
    fill(fields, own.element);
    if (own.isEmpty) extra.open = true;
  };
  model.onchange();

  // Where each model has fields of its own, it is chosen first.
  const parts = tailored ? [fields, settings] : [settings, fields];
  const send = h("div", {}, button, h("small.keys", {}, "Ctrl+Enter"));
  const element = h("form.card.fields.submit", {}, parts, extra, problem, send);
  element.onkeydown = (event) => {
    if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) element.requestSubmit();
  };
  element.onsubmit = async (event) => {
    event.preventDefault();
    if (button.ariaBusy) return;
    Object.assign(button, { ariaBusy: "true", textContent: "Submitting…" });
    try {
      const extras = parsed(more.value);
      const input = { ...(await own.read(extras)), ...extras };
      const job = await submit(kind.name, input, await valuesOf(general));
      if (!signal.aborted) location.assign(`#/jobs/${job.id}`);
    } catch (error) {
      problem.show(error);
    }
    Object.assign(button, { ariaBusy: null, textContent: "Submit" });
  };
  return element;
}

function parsed(text) {
  try {
    const value = JSON.parse(text.trim() || "{}");
    if (value?.constructor === Object) return value;
  } catch (error) {
    throw new Error(`More options are not JSON: ${error.message}`);
  }
  throw new Error("More options must be a JSON object.");
}
