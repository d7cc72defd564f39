// The whole form for one job: its kind's fields, its settings, and any other options as JSON.

import { randomKey, submit } from "../api.js";
import { field, fill, h, options, problems } from "../dom.js";
import { inFormsWords } from "./errors.js";
import { keptSettings } from "./kept.js";
import { parseJson } from "./numbers.js";
import { schemaForm } from "./schema.js";
import { area, line, number, row, tailoredForm } from "./tailored.js";
import { setValues, valuesOf } from "./values.js";

/** It starts from the job `earlier`, if there is one, and calls its own `onaccepted` with the job that it makes. */
export function jobForm(kind, models, earlier) {
  const [problem, button, fields] = [problems(), h("button.primary", {}, "Submit"), h("div")];
  const more = area("", '{"seed": 7}', false);
  const model = h("select", { name: "model" }, options(models.map(({ id }) => id)));
  const general = [model, number("priority", "0"), line("group", "")];
  const settings = row(field("Model", model), field("Priority", general[1]), field("Group", general[2]));
  const extra = h("details", {}, h("summary", {}, "More options"), field("Any other input options, as JSON", more));

  const tailored = tailoredForm(kind.name);
  // `untouched` is what the fields held before the user changed any.
  let own, untouched;
  model.onchange = () => {
    if (own && tailored) return;
    own = tailored ?? schemaForm(models[model.selectedIndex].input_schema ?? kind.input_schema);
    untouched = own.read({});
    fill(fields, own.element);
    if (own.isEmpty) extra.open = true;
  };
  const lacksModel = earlier && !models.some(({ id }) => id === earlier.model);
  const warning = lacksModel && h("p.warning", {}, `The job's model, ${earlier.model}, is no longer configured.`);
  if (earlier && !lacksModel) model.value = earlier.model;
  model.onchange();
  if (earlier) copy(earlier);
  const kept = earlier && keptSettings(earlier);

  function copy({ input, priority, group }) {
    setValues(general, { model: model.value, priority: priority || null, group });
    const rest = own.write(input);
    untouched = own.read({});
    if (!Object.keys(rest).length) return;
    [more.value, extra.open] = [JSON.stringify(rest, null, 2), true];
    // What a field could not hold, such as token ids for a prompt, is in the JSON.
    for (const control of fields.querySelectorAll(":required")) control.required = Boolean(control.value);
  }

  let last = {};
  /** The same request has the same key, so sending it again after a lost answer makes no second job. */
  function keyFor(...parts) {
    const request = JSON.stringify(parts);
    if (request !== last.request) last = { request, key: randomKey() };
    return last.key;
  }

  /** The JSON overrides what a field held anyway, but never what the user has put there. */
  async function readInput(extras) {
    const [typed, before] = [await own.read(extras), await untouched];
    const isLost = (name) =>
      typed[name] !== undefined && differ(typed[name], before[name]) && differ(typed[name], extras[name]);
    const lost = Object.keys(extras).find(isLost);
    if (!lost) return { ...typed, ...extras };
    const error = { param: `input.${lost}`, message: "The form sets this too. Remove one of the two." };
    throw inFormsWords(error, { fields, settings, more, extras });
  }

  async function send() {
    for (const control of element.querySelectorAll("[aria-invalid]")) control.ariaInvalid = null;
    const extras = parsed(more.value);
    const input = await readInput(extras);
    const chosen = { ...kept?.read(), ...(await valuesOf(general)) };
    return submit(kind.name, input, { ...chosen, idempotencyKey: keyFor(input, chosen) }).catch((error) => {
      if (error.status === 0) throw new Error(`${error.message} Submit again: the job is made only once.`);
      throw inFormsWords(error, { fields, settings, more, extras });
    });
  }

  // Where each model has fields of its own, it is chosen first.
  const parts = tailored ? [fields, settings] : [settings, fields];
  const reset = h("button.quiet", { type: "reset" }, "Start over");
  const buttons = h("div.send", {}, button, h("small.keys", {}, "Ctrl+Enter"), reset);
  const element = h("form.card.fields.submit", {}, warning, parts, kept?.element, extra, problem, buttons);
  element.onkeydown = (event) => {
    if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) element.requestSubmit();
  };
  element.onsubmit = async (event) => {
    event.preventDefault();
    if (button.ariaBusy) return;
    Object.assign(button, { ariaBusy: "true", textContent: "Submitting…" });
    problem.show(null);
    // A refused key is reported by the sign-in page.
    await send().then(element.onaccepted, (error) => problem.show(error.status === 401 ? null : error));
    Object.assign(button, { ariaBusy: null, textContent: "Submit" });
  };
  return element;
}

const differ = (one, other) => JSON.stringify(one) !== JSON.stringify(other);

function parsed(text) {
  try {
    const value = parseJson(text.trim() || "{}");
    if (value?.constructor === Object) return value;
  } catch (error) {
    throw new Error(`More options are not JSON: ${error.message}`);
  }
  throw new Error("More options must be a JSON object.");
}
