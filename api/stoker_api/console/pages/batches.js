import { get, poll, post, retrying } from "../api.js";
import { action, badge, facts, fill, h, loading, problems, redraw } from "../dom.js";
import { download, fileName } from "../files.js";
import * as words from "../words.js";
import { listingPage } from "./listing.js";

const ended = ({ status }) => ["completed", "cancelled", "failed"].includes(status);
const statusOf = ({ status }) => badge(status.replace("_", " "));
const submitted = (batch) => new Date(batch.created_at * 1000);

export function batchesPage(signal, query) {
  const cells = (batch) => [
    [batch.id, () => h("a", { href: `#/batches/${batch.id}` }, fileName(batch.input_file_id, batch.id))],
    [batch.status, () => statusOf(batch)],
    [`${words.count(batch.request_counts.completed)} of ${words.count(batch.request_counts.total)}`],
    [words.count(batch.request_counts.failed)],
    [words.age(submitted(batch).toJSON())],
  ];
  return listingPage(signal, query, {
    title: "Batches",
    section: "batches",
    headings: ["Batch", "Status", "Done", "Failed", "Age"],
    cells,
    whenEmpty: ["No batches yet. Start one with ", h("code", {}, "stoker batch FILE"), "."],
  });
}

export function batchPage(signal, id) {
  const path = `batches/${encodeURIComponent(id)}`;
  const [readProblem, problem] = [problems(), problems()];
  const [state, buttons, body] = [h("span", { role: "status" }), h("div.actions"), h("div.stack", {}, loading())];
  const [errors, meter, details] = [h("div"), h("div.meter"), h("div")];
  let batch;

  async function read() {
    if (batch && ended(batch) && !words.awaitsWebhook(batch)) return;
    batch = await get(path).finally(() => body.drawnFor || fill(body));
    const { total, completed, failed } = batch.request_counts;
    redraw(body, true, () => [h("section.card", {}, meter, details), errors]);
    redraw(state, batch.status, () => statusOf(batch));
    redraw(buttons, ended(batch), () => [
      h("a.button", { href: `#/jobs?group=${batch.id}` }, "Its jobs"),
      !ended(batch) && action("Cancel", cancel, problem, { confirm: "Cancel this batch? What is done is kept." }),
      ended(batch) && completed < total && action("Retry what is left", retry, problem),
      batch.error_file_id && action("Download errors", () => download(batch.error_file_id), problem),
      batch.output_file_id && action("Download results", () => download(batch.output_file_id), problem),
    ]);
    redraw(meter, batch.request_counts, () => [
      h("progress", { "aria-label": "Progress", max: total || 1, value: completed + failed }),
      h("p", {}, `${words.count(completed)} done and ${words.count(failed)} failed, of ${words.count(total)}`),
    ]);
    const refused = batch.errors?.data ?? [];
    redraw(errors, refused, () =>
      refused.map(({ line, message }) => h("p.problem", {}, line ? `Line ${line}: ${message}` : message)),
    );
    const known = [
      ["Id", batch.id],
      ["Submitted", submitted(batch).toLocaleString()],
      ["Retry of", batch.retry_of, `#/batches/${batch.retry_of}`],
      ["Tokens", words.tokens(batch.usage)],
      ["Webhook", batch.webhook?.status],
    ];
    redraw(details, known, () => facts(known));
  }

  const cancel = () => post(`${path}/cancel`).then(refresh);
  const retry = retrying("batches", id);
  const refresh = poll(signal, 2000, read, readProblem);
  return [h("div.title", {}, h("h1", {}, "Batch"), state, buttons), readProblem, problem, body];
}
