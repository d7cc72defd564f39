import { action, h, redraw } from "../dom.js";
import { saveBlob } from "../files.js";
import { count, ended } from "../words.js";

const COMPARED = 8;

export function embedView(job, problem) {
  const body = h("div");

  function update({ result, input, ...job }) {
    const vectors = result?.embeddings ?? [];
    redraw(body, [vectors.length, ended(job)], () => {
      if (!vectors.length)
        return h("p.faint", {}, ended(job) ? "No embeddings were made." : "The embeddings come at the end.");
      const first = vectors.slice(0, COMPARED);
      const cell = (value) => h("td", { "--likeness": Math.max(0, value) }, value.toFixed(2));
      const rows = first.map((vector, index) =>
        h(
          "tr",
          {},
          h("th", { scope: "row" }, `${index + 1}. ${input.texts[index].slice(0, 120)}`),
          first.map((other) => cell(cosine(vector, other))),
        ),
      );
      const head = h(
        "tr",
        {},
        h("td"),
        first.map((_, index) => h("th", { scope: "col" }, index + 1)),
      );
      const legend = `Cosine similarity${vectors.length > COMPARED ? ` of the first ${COMPARED}` : ""}.`;
      const heading = h("h2", {}, `${count(vectors.length)} × ${vectors[0].length} numbers`);
      const save = () => saveBlob(asJson(input.texts, vectors), `${job.id}.json`);
      const tools = h("div.tools", {}, action("Download vectors", save, problem));
      return [heading, h("div.scrolls", {}, h("table.likeness", {}, head, rows)), h("small", {}, legend), tools];
    });
  }

  return [body, update];
}

function asJson(texts, vectors) {
  const pairs = vectors.map((embedding, index) => ({ text: texts[index], embedding }));
  return new Blob([JSON.stringify(pairs)], { type: "application/json" });
}

function cosine(one, other) {
  return (
    one.reduce((sum, value, index) => sum + value * other[index], 0) / (Math.hypot(...one) * Math.hypot(...other)) || 0
  );
}
