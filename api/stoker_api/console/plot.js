// A line over time, drawn as SVG.

import { h, svg } from "./dom.js";
import { count, span } from "./words.js";

/** The stretches of points between those that have no value. */
function stretchesOf(points) {
  const stretches = [[]];
  for (const point of points) point[1] === null ? stretches.push([]) : stretches.at(-1).push(point);
  return stretches.filter((stretch) => stretch.length);
}

function roundedUp(peak) {
  const step = 10 ** Math.floor(Math.log10(peak));
  return Math.ceil(peak / step) * step;
}

/** `points` are [seconds ago, value], oldest first. A value of null is a gap. `format` puts a value in words. */
export function plot(title, points, format = count) {
  const seconds = Math.max(60, points[0]?.[0] ?? 0);
  const top = roundedUp(Math.max(0, ...points.map(([, value]) => value)) || 1);
  const latest = points.at(-1)?.[1] ?? null;
  const x = (ago) => 100 - (100 * Math.max(0, ago)) / seconds;
  const shapes = stretchesOf(points).flatMap((stretch) => {
    const line = stretch.map(([ago, value]) => `${x(ago)},${100 - (100 * value) / top}`).join(" ");
    return [
      svg("polygon", { points: `${x(stretch[0][0])},100 ${line} ${x(stretch.at(-1)[0])},100` }),
      svg("polyline", stretch.length === 1 ? { points: `${line} ${line}`, class: "point" } : { points: line }),
    ];
  });
  const label = `${title}, at most ${format(top)}`;
  const frame = { viewBox: "0 0 100 100", preserveAspectRatio: "none", role: "img", "aria-label": label };
  return h(
    "figure.card.plot",
    { "data-title": title },
    h("figcaption", {}, title, h("strong", {}, latest === null ? "–" : format(latest))),
    h("div.scale", {}, h("span", {}, format(top)), h("span", {}, "0")),
    svg("svg", frame, ...shapes),
    h("div.times", {}, h("span", {}, `${span(seconds)} ago`), h("span", {}, "now")),
  );
}
