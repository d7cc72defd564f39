// Who fills the queue, and whose jobs fail.

import { get, poll } from "../api.js";
import { fill, h, loading, problems, redraw, syncRows, table } from "../dom.js";
import { failuresBy, rangeLinks, rangeOf } from "../fleet/history.js";
import * as words from "../words.js";

export function tenantsPage(signal, query) {
  const [problem, range] = [problems(), rangeOf(query)];
  const list = table("tenants", "Tenant", "Queued", "Running", "Failed", "Limits");
  const body = h("div.stack", {}, loading());

  async function read() {
    const asked = `history?minutes=${range.minutes}&all_tenants=true`;
    const [{ data: tenants }, history] = await Promise.all([get("tenants"), get(asked)]);
    const failures = failuresBy("tenant", history);
    const rows = tenants.map((tenant) => ({ ...tenant, id: tenant.name, failed: failures.get(tenant.name) ?? 0 }));
    rows.sort((one, other) => other.queued - one.queued || other.running - one.running);
    syncRows(list.tBodies[0], rows, cells);
    redraw(body, true, () => [list, h("small", {}, `Queued and running now, and failed in ${range.words}.`)]);
  }

  poll(signal, 5000, () => read().finally(() => body.drawnFor || fill(body)), problem);
  return [h("div.title", {}, h("h1", {}, "Tenants"), rangeLinks("tenants", range)), problem, body];
}

function cells(tenant) {
  const link = (label, more) => {
    const href = `#/jobs?${new URLSearchParams({ tenant: tenant.name, ...more })}`;
    return h("a", { href }, label);
  };
  const count = (status) => [tenant[status], () => tenant[status] && link(words.count(tenant[status]), { status })];
  const limits = [
    tenant.max_queued && `${words.count(tenant.max_queued)} queued`,
    tenant.max_running && `${words.count(tenant.max_running)} running`,
  ];
  return [
    [tenant.name, () => link(tenant.name)],
    ...["queued", "running", "failed"].map(count),
    [limits.filter(Boolean).join(", ")],
  ];
}
