// The filters above the list of jobs. The page's address holds them as they were typed.

import { get } from "../api.js";
import { field, fill, h, options } from "../dom.js";
import { kinds } from "../kinds.js";
import { EVERY_TENANT, STATUSES } from "../words.js";

export function filterForm(query, onchange) {
  const select = (name, names, any = "Any") =>
    fill(h("select", { name }), options([...new Set([...names, query.get(name)])].filter(Boolean), any));
  const [kind, model, tenant] = [select("kind", []), select("model", []), select("tenant", [], "Mine")];
  const controls = {
    Search: h("input", { name: "q", type: "search", placeholder: "Input or group", maxLength: 200 }),
    Group: h("input", { name: "group", type: "search", placeholder: "Any" }),
    From: h("input", { name: "from", type: "date" }),
    To: h("input", { name: "to", type: "date" }),
    Status: select("status", STATUSES),
    Kind: kind,
    Model: model,
    Tenant: tenant,
  };
  for (const control of Object.values(controls)) control.value = query.get(control.name) ?? "";
  const fields = Object.entries(controls).map(([label, control]) => field(label, control));
  tenant.parentElement.hidden = !tenant.value;

  const offer = (control, names) => control.append(...options(names.filter((name) => name !== control.value))[1]);
  const offers = [
    kinds().then((known) => offer(kind, [...known.keys()])),
    get("models").then(({ data }) => offer(model, data.map(({ id }) => id))),
    get("tenants").then(({ data }) => {
      offer(tenant, [EVERY_TENANT, ...data.map(({ name }) => name)]);
      tenant.parentElement.hidden = false;
    }),
  ];
  // Only an admin is given the tenants, and the list of jobs reports any other failure.
  Promise.allSettled(offers);
  return h("form.filters", { role: "search", onchange, onsubmit: (event) => event.preventDefault() }, fields);
}

/** The page's address as the API takes it. Days are the browser's own, and `to` includes its day. */
export function apiQuery(query) {
  const asked = new URLSearchParams();
  for (const [name, value] of query) {
    if (name === "from") asked.set("created_after", midnight(value, 0));
    else if (name === "to") asked.set("created_before", midnight(value, 1));
    else if (name === "tenant" && value === EVERY_TENANT) asked.set("all_tenants", "true");
    else if (["q", "status", "kind", "model", "group", "tenant", "after"].includes(name)) asked.set(name, value);
  }
  return asked;
}

function midnight(day, daysLater) {
  const moment = new Date(`${day}T00:00`);
  moment.setDate(moment.getDate() + daysLater);
  return moment.toJSON() ?? day;
}
