// Builds elements. Strings only ever become text nodes, so no prompt or output can be markup.

export function h(tag, properties = {}, ...children) {
  const [name, ...classes] = tag.split(".");
  const element = document.createElement(name);
  element.classList.add(...classes);
  for (const [key, value] of Object.entries(properties)) {
    if (key.startsWith("--")) element.style.setProperty(key, value);
    else if (key.includes("-")) element.setAttribute(key, value);
    else if (value !== undefined) element[key] = value;
  }
  return fill(element, ...children);
}

export function svg(name, attributes, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", name);
  for (const [key, value] of Object.entries(attributes)) element.setAttribute(key, value);
  element.append(...children);
  return element;
}

/** Replaces the children. Null, false and undefined are left out. */
export function fill(element, ...children) {
  element.replaceChildren(...children.flat(2).filter((child) => child || child === 0));
  return element;
}

/** Redraws only when `state` has changed, so that focus and selections survive live updates. */
export function redraw(element, state, draw) {
  const key = JSON.stringify(state);
  if (element.drawnFor !== key) fill(element, draw());
  element.drawnFor = key;
}

/** Brings a table's body in line with `items`. `cells` gives a [state, draw] pair for each column. */
export function syncRows(body, items, cells) {
  const table = body.parentElement;
  // Other filters ask for other rows, wherever the pointer is.
  const isFree = table.address !== location.hash;
  table.address = location.hash;
  table.catchUp = () => drawRows(body, items, cells, isInUse(table));
  drawRows(body, items, cells, !isFree && isInUse(table));
}

const isInUse = (table) => table.tBodies[0].rows.length > 0 && (table.isPointedAt || table.matches(":focus-within"));

/** While `hold` is true no row comes, goes or moves, so that a click lands on the row that it was aimed at. */
function drawRows(body, items, cells, hold) {
  const { tHead, caption } = body.parentElement;
  const old = new Map([...body.rows].map((row) => [row.dataset.id, row]));
  const wanted = new Set(items.map((item) => item.id));
  caption.hidden = !hold || [...old.keys()].join() === [...wanted].join();
  for (const [id, row] of old) {
    row.classList.toggle("gone", !wanted.has(id));
    if (!hold && !wanted.has(id)) row.remove();
  }
  const headings = tHead.rows[0].cells;
  items.forEach((item, index) => {
    if (hold && !old.has(item.id)) return;
    const row = old.get(item.id) ?? h("tr", { "data-id": item.id });
    cells(item).forEach(([state, draw = () => state], column) => {
      const cell = row.cells[column] ?? row.appendChild(h("td", { "data-label": headings[column].textContent }));
      redraw(cell, state, draw);
    });
    if (!hold && body.rows[index] !== row) body.insertBefore(row, body.rows[index] ?? null);
  });
}

export function table(className, ...headings) {
  const head = h(
    "thead",
    {},
    h(
      "tr",
      {},
      headings.map((text) => h("th", { scope: "col" }, text)),
    ),
  );
  const caption = h("caption", { hidden: true }, "The list has changed. It updates when you leave it.");
  const element = h(`table.rows.${className}`, { address: location.hash }, caption, head, h("tbody"));
  // Not `:hover`, which sticks after a tap.
  element.onpointerenter = () => (element.isPointedAt = true);
  element.onpointerleave = ({ pointerType }) => {
    element.isPointedAt = false;
    // A finger leaves before its click arrives.
    if (pointerType === "mouse") element.catchUp?.();
  };
  return element;
}

export const badge = (state) => h("span.badge", { "data-state": state }, state);
export const field = (label, control, hint) =>
  h("label.field", {}, h("span", {}, label), control, hint && h("small", {}, hint));
export const check = (label, properties) =>
  h("label.check", {}, h("input", { type: "checkbox", ...properties }), label);
export const options = (names, any) => [
  any && h("option", { value: "" }, any),
  names.map((name) => h("option", {}, name)),
];
export const empty = (...children) => h("div.empty", {}, children);
export const loading = () => h("p.empty", { role: "status" }, "Loading…");

/** Each row is a name, a value and perhaps a link for it. Those with no value are left out. */
export function facts(rows) {
  const known = rows.filter(([, value]) => value != null);
  const pair = ([name, value, href]) => [h("dt", {}, name), h("dd", {}, href ? h("a", { href }, value) : value)];
  return h("dl.facts", {}, known.map(pair));
}

/** Shows the error of the last thing that was tried. */
export function problems() {
  const box = h("p.problem", { role: "alert", hidden: true });
  box.show = (error) => Object.assign(box, { hidden: !error, textContent: error?.message ?? "" });
  return box;
}

/** A button that is busy while `act` runs, and reports its failure. */
export function action(label, act, problem, { className = "", confirm: question, name = label } = {}) {
  const button = h(`button${className}`, { type: "button", "aria-label": name }, label);
  button.onclick = async () => {
    if (button.ariaBusy || (question && !confirm(question))) return;
    button.ariaBusy = "true";
    try {
      problem.show(null);
      await act();
    } catch (error) {
      problem.show(error);
    }
    button.ariaBusy = null;
  };
  return button;
}
