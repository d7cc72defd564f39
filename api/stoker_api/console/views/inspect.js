import { field, fill, h, options, redraw } from "../dom.js";
import { downloadLink } from "../files.js";
import { openTensors } from "../safetensors.js";
import { ended } from "../words.js";

// Beyond this many tokens, the map shows the last ones.
const MAPPED = 256;
const percent = (share) => `${(100 * share).toFixed(1)}%`;

export function inspectView(job, problem) {
  const body = h("div");
  function update(latest) {
    const { result } = latest;
    redraw(body, [result?.tokens?.length, ended(latest)], () =>
      result?.tokens?.length
        ? findings(result, problem)
        : h("p.faint", {}, ended(latest) ? "Nothing was inspected." : "The findings come at the end."),
    );
  }
  return [body, update];
}

function findings(result, problem) {
  const { tokens, tensors, shapes } = result;
  const [facts, lens] = [h("p", { role: "status" }), h("div")];
  const attention = shapes.attention && attentionPanel(result, problem);
  const buttons = tokens.map(({ text, logprob }, index) =>
    h("button.token", { type: "button", onclick: () => choose(index), "--doubt": 1 - Math.exp(logprob ?? 0) }, text),
  );

  function choose(index) {
    const { text, logprob, confidence, lens: guesses } = tokens[index];
    buttons.forEach((button, at) => (button.ariaPressed = at === index));
    const scores = logprob == null ? "nothing predicts it" : `probability ${percent(Math.exp(logprob))}, confidence ${confidence.toFixed(2)}`;
    facts.textContent = `${JSON.stringify(text)}: ${scores}.`;
    fill(lens, guesses && lensTable(result.layers, guesses));
    attention?.show(index);
  }

  choose(tokens.length - 1);
  const names = Object.keys(shapes).join(", ");
  return [
    h("h2", {}, "Tokens"),
    h("p.text.tokens", { dir: "auto" }, buttons),
    h("small", {}, "A stronger colour is a less likely token. Choose one to look into it."),
    facts,
    attention?.element,
    lens,
    tensors && h("div.tools", {}, downloadLink(tensors, `Download ${names}`, problem)),
  ];
}

function lensTable(layers, guesses) {
  const cell = ({ text, logprob }) =>
    h("td", { "--likeness": Math.exp(logprob), title: percent(Math.exp(logprob)) }, JSON.stringify(text));
  const rows = layers.map((layer, at) => h("tr", {}, h("th", { scope: "row" }, `Layer ${layer}`), guesses[at].map(cell)));
  return [h("h2", {}, "Each layer's guesses at the next token"), h("div.scrolls", {}, h("table.likeness.lens", {}, rows))];
}

function attentionPanel({ tokens, tensors, layers, shapes }, problem) {
  const [, heads, length] = shapes.attention;
  const size = Math.min(length, MAPPED);
  const layer = h("select", {}, options(layers.map(String)));
  const head = h("select", {}, options(Array.from({ length: heads }, (_, index) => String(index))));
  const weighted = h("p.text.attended", { dir: "auto" });
  const map = h("canvas.attention", { width: size, height: size, role: "img", "aria-label": "Attention map" });
  let [file, chosen, latest] = [null, length - 1, 0];

  async function draw() {
    const [turn, start] = [++latest, (layer.selectedIndex * heads + head.selectedIndex) * length * length];
    const read = (file ??= await openTensors(tensors.file_id));
    const [row, rows] = await Promise.all([
      read("attention", start + chosen * length, length),
      read("attention", start + (length - size) * length, size * length),
    ]);
    if (turn !== latest) return;
    // Most weights are tiny beside that of the first token.
    const shade = Math.sqrt;
    const span = ({ text }, at) => h("span.token", { title: percent(row[at]), "--doubt": shade(row[at]) }, text);
    fill(weighted, tokens.slice(0, chosen + 1).map(span));
    const picture = new ImageData(size, size);
    for (let at = 0; at < size * size; at++) {
      const weight = rows[Math.floor(at / size) * length + length - size + (at % size)];
      picture.data.set([230, 100, 30, 255 * shade(weight)], 4 * at);
    }
    map.getContext("2d").putImageData(picture, 0, 0);
  }

  const show = (index = chosen) => ((chosen = index), draw().catch(problem.show));
  layer.onchange = head.onchange = () => show();
  const legend = `Each row of the map is a token, and each column one that it attends to${length > size ? `, of the last ${size}` : ""}.`;
  const choices = h("div.columns", {}, field("Layer", layer), field("Head", head));
  return { element: h("div", {}, h("h2", {}, "What it attends to"), choices, weighted, map, h("small", {}, legend)), show };
}
