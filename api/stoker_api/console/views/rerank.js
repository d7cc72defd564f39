import { h, redraw } from "../dom.js";
import { count, ended } from "../words.js";
import { prompt } from "./prompt.js";

const SHOWN = 100;

export function rerankView(job) {
  const body = h("div");

  function update({ result, input, ...job }) {
    const ranked = result?.results ?? [];
    redraw(body, [ranked.length, ended(job)], () => {
      if (!ranked.length) return h("p.faint", {}, ended(job) ? "Nothing was ranked." : "The ranking comes at the end.");
      const item = ({ index, score }) =>
        h(
          "li",
          {},
          h("span.score", {}, score.toFixed(3)),
          h("span.text", { dir: "auto" }, input.documents[index].slice(0, 500)),
          h("small", {}, `index ${index}`),
        );
      const rest = ranked.length > SHOWN && h("small", {}, `The best ${SHOWN} of ${count(ranked.length)}.`);
      return [h("h2", {}, "Best first"), h("ol.ranking", {}, ranked.slice(0, SHOWN).map(item)), rest];
    });
  }

  return [[prompt({ messages: [{ role: "query", content: job.input.query }] }), body], update];
}
