// A live list of batches or workflows, newest first.

import { get, poll } from "../api.js";
import { empty, fill, h, loading, problems, redraw, syncRows, table } from "../dom.js";

/** `section` names both the page and its route. `cells` is as for `syncRows`. */
export function listingPage(signal, query, { title, section, headings, cells, whenEmpty }) {
  const [problem, list] = [problems(), table(section, ...headings)];
  const [state, pager] = [h("div", {}, loading()), h("nav.pager", { "aria-label": `More ${section}` })];
  const start = new URLSearchParams(query.has("after") ? { after: query.get("after") } : {});

  async function read() {
    const { data, has_more: more } = await get(`${section}?${start}`).finally(() => state.drawnFor || fill(state));
    list.hidden = !data.length;
    syncRows(list.tBodies[0], data, cells);
    redraw(state, list.hidden, () => list.hidden && empty(whenEmpty));
    const next = more && data.at(-1).id;
    redraw(pager, next, () => [
      query.has("after") && h("a.button", { href: `#/${section}` }, "Newest"),
      next && h("a.button", { href: `#/${section}?after=${next}` }, "Older"),
    ]);
  }

  list.hidden = true;
  poll(signal, 3000, read, problem);
  return [h("div.title", {}, h("h1", {}, title)), problem, state, list, pager];
}
