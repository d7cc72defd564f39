// Each card's memory, or each machine's RAM, divided among the models that hold it.

import { h } from "../dom.js";
import { count } from "../words.js";

const COLOURS = ["ember", "busy", "good", "wary", "faint"];

export function memoryBars(workers) {
  const shares = workers.flatMap(({ host, model, memory }) => memory.map((held) => ({ host, model, ...held })));
  const devices = Map.groupBy(shares, ({ host, device }) => `${host}, ${device}`);
  const models = [...new Set(shares.map(({ model }) => model))].sort();
  const colourOf = (model) => `var(--${COLOURS[models.indexOf(model) % COLOURS.length]})`;
  if (!devices.size) return null;
  return [h("h2", {}, "Memory"), h("div.plots", {}, [...devices].map(([name, held]) => bar(name, held, colourOf)))];
}

function bar(name, held, colourOf) {
  const sum = (shares) => shares.reduce((total, { gib }) => total + gib, 0);
  const size = held[0].device_gib;
  const parts = [...Map.groupBy(held, ({ model }) => model)].map(([model, shares]) => [model, sum(shares)]);
  const piece = ([model, gib]) => h("span", { "--tone": colourOf(model), "--share": gib / size });
  const entry = ([model, gib]) => h("li", { "--tone": colourOf(model) }, `${model}: ${count(gib)} GiB`);
  return h(
    "figure.card.memory",
    {},
    h("figcaption", {}, name, h("span", {}, `${count(sum(held))} of ${count(size)} GiB`)),
    h("div", {}, parts.map(piece)),
    h("ul", {}, parts.map(entry)),
  );
}
