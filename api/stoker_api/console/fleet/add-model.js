// Adds a model to the running service. Its pool's row then shows how the load goes.

import { send } from "../api.js";
import { field, fill, h, options, problems } from "../dom.js";
import { kinds } from "../kinds.js";

export function addModelForm(onAdded) {
  const problem = problems();
  const [name, source] = [h("input", { required: true }), h("input", { required: true })];
  const task = h("select", {}, options(["text"]));

  async function add() {
    const table = { source: source.value.trim(), task: task.value };
    await send("PUT", `models/${encodeURIComponent(name.value)}`, table, { "If-None-Match": "*" });
    form.reset();
    onAdded();
  }

  function onsubmit(event) {
    event.preventDefault();
    add().then(() => problem.show(null), problem.show);
  }

  // A model of your own is code, which only the config file may name.
  kinds().then((known) => {
    const tasks = new Set([...known.values()].map((kind) => kind.task));
    tasks.delete("custom");
    fill(task, options([...tasks]));
  }, problem.show);
  const hint = "A Hugging Face name, or a path on the workers.";
  const fields = h("div.columns", {}, field("Name", name), field("Source", source, hint), field("Task", task));
  const form = h("form.card.fields", { onsubmit }, fields, problem, h("div", {}, h("button.primary", {}, "Add")));
  return h("details.add-model", {}, h("summary", {}, "Add a model"), form);
}
