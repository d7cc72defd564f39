// A workflow's steps from left to right, each in the column after its last parent's.

import { badge, h, redraw, svg } from "../dom.js";
import * as words from "../words.js";

const [WIDTH, HEIGHT, ACROSS, DOWN] = [190, 76, 56, 16];

/** Returns the element, and a function that brings it up to date. */
export function graph(steps) {
  const places = layout(steps);
  const nodes = new Map(
    [...places].map(([name, { x, y }]) => [name, h("li.step", { "data-step": name, ...box(x, y, WIDTH, HEIGHT) })]),
  );
  const edges = svg("svg", { "aria-hidden": true });
  for (const [name, place] of places) {
    for (const parent of steps[name].after) edges.append(svg("path", { d: curve(places.get(parent), place) }));
  }
  const furthest = (axis) => Math.max(...[...places.values()].map((place) => place[axis]));
  const size = box(0, 0, furthest("x") + WIDTH, furthest("y") + HEIGHT);
  const area = h("div", size, edges, h("ul", {}, [...nodes.values()]));

  function update(current) {
    for (const [name, node] of nodes) {
      const step = current[name];
      node.dataset.state = step.status;
      node.title = step.after.length ? `After ${step.after.join(", ")}` : "";
      redraw(node, [step.status, tally(step), step.jobs.length], () => [
        step.jobs.length === 1 ? h("a", { href: `#/jobs/${step.jobs[0]}` }, name) : h("span", {}, name),
        h("div", {}, badge(step.status), h("small", {}, tally(step))),
      ]);
    }
  }
  return [h("section.card.graph", { "aria-label": "Steps", tabIndex: 0 }, area), update];
}

function layout(steps) {
  const columns = new Map();
  const columnOf = (name) => {
    if (!columns.has(name)) columns.set(name, Math.max(-1, ...steps[name].after.map(columnOf)) + 1);
    return columns.get(name);
  };
  const [filled, places] = [[], new Map()];
  for (const name of Object.keys(steps)) {
    const column = columnOf(name);
    const row = filled[column] ?? 0;
    filled[column] = row + 1;
    places.set(name, { x: column * (WIDTH + ACROSS), y: row * (HEIGHT + DOWN) });
  }
  return places;
}

const box = (x, y, width, height) => ({ "--x": x, "--y": y, "--width": width, "--height": height });
const tally = ({ total, counts }) => (total > 1 ? `${words.count(counts.succeeded)} of ${words.count(total)}` : "");

function curve(from, to) {
  const [left, right, start, end] = [from.x + WIDTH, to.x, from.y + HEIGHT / 2, to.y + HEIGHT / 2];
  return `M ${left} ${start} C ${left + ACROSS / 2} ${start} ${right - ACROSS / 2} ${end} ${right} ${end}`;
}
