// A line over the last five minutes, drawn as SVG.

import { h } from "./dom.js";
import { count } from "./words.js";

export const WINDOW_SECONDS = 300;

function svg(name, attributes, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", name);
  for (const [key, value] of Object.entries(attributes)) element.setAttribute(key, value);
  element.append(...children);
  return element;
}

/** The stretches of points between those that have no value. */
function stretchesOf(points) {
  const stretches = [[]];
  for (const point of points) point[1] === null ? stretches.push([]) : stretches.at(-1).push(point);
  return stretches.filter((stretch) => stretch.length);
}

/**
 * `points` are [seconds, value], oldest first, and a value of null is a gap.
 * The time axis starts at half a minute, and grows with them.
 */
export function plot(title, points) {
  const [[first] = [0], [now, latest] = [0, null]] = [points[0], points.at(-1)];
  const seconds = Math.min(WINDOW_SECONDS, Math.max(30, Math.ceil((now - first) / 30) * 30));
  const peak = Math.max(1, ...points.map(([, value]) => value));
  const step = 10 ** Math.floor(Math.log10(peak));
  const top = Math.ceil(peak / step) * step;
  const x = (time) => 100 - (100 * (now - time)) / seconds;
  const shapes = stretchesOf(points).flatMap((stretch) => {
    const line = stretch.map(([time, value]) => `${x(time)},${100 - (100 * value) / top}`).join(" ");
    return [
      svg("polygon", { points: `${x(stretch[0][0])},100 ${line} ${x(stretch.at(-1)[0])},100` }),
      svg("polyline", { points: stretch.length === 1 ? `${line} ${line}` : line }),
    ];
  });
  const drawing = svg(
    "svg",
    {
      viewBox: "0 0 100 100",
      preserveAspectRatio: "none",
      role: "img",
      "aria-label": `${title}, at most ${count(top)}`,
    },
    ...shapes,
  );
  return h(
    "figure.card.plot",
    {},
    h("figcaption", {}, title, h("strong", {}, latest === null ? "–" : count(latest))),
    h("div.scale", {}, h("span", {}, count(top)), h("span", {}, "0")),
    drawing,
    h("div.times", {}, h("span", {}, `${seconds} s ago`), h("span", {}, "now")),
  );
}
