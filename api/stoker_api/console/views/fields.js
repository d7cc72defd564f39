// The result of a kind that has no view of its own: its fields, its files and its logs.

import { get, local } from "../api.js";
import { fill, h, redraw } from "../dom.js";
import { downloadLink } from "../files.js";
import { ended } from "../words.js";

const SHOWN_ITEMS = 200;

export function fieldsView(_, problem) {
  const [result, logs] = [h("div"), h("pre.logs", { tabIndex: 0, "aria-label": "Logs" })];
  const logSection = h("div", { hidden: true }, h("h2", {}, "Logs"), logs);

  function update(job) {
    redraw(result, [job.result, ended(job)], () => {
      if (job.result) return [h("h2", {}, "Result"), shown(job.result, [], job.result_files, problem)];
      return h("p.faint", {}, ended(job) ? "There is no result." : "No result yet.");
    });
    logSection.hidden = !job.logs;
    if (logs.textContent === (job.logs ?? "")) return;
    const wasAtEnd = logs.scrollTop + logs.clientHeight >= logs.scrollHeight - 4;
    logs.textContent = job.logs ?? "";
    if (wasAtEnd) logs.scrollTop = logs.scrollHeight;
  }

  return [[result, logSection], update];
}

/** `files` lists the paths of the saved files, for a result that may also hold a user's look-alikes. */
function shown(value, path, files, problem) {
  if (value === null || typeof value !== "object") return h("span.text", { dir: "auto" }, String(value));
  const isSaved = !files || files.some((file) => JSON.stringify(file) === JSON.stringify(path));
  if (isSaved && value.file_id && value.url) return outputFile(value, problem);
  const inner = (item, step) => shown(item, [...path, step], files, problem);
  if (!Array.isArray(value)) {
    const rows = Object.entries(value).map(([name, item]) => [h("dt", {}, name), h("dd", {}, inner(item, name))]);
    return h("dl.values", {}, rows);
  }
  const first = value.slice(0, SHOWN_ITEMS);
  const rest = value.length > SHOWN_ITEMS && h("small", {}, ` and ${value.length - SHOWN_ITEMS} more`);
  if (first.every((item) => typeof item === "number")) return h("span.text", {}, first.join(", ") || "none", rest);
  const items = first.map((item, index) => h("li", {}, inner(item, index)));
  return h("div", {}, h("ol.values", {}, items), rest);
}

function outputFile(file, problem) {
  const { file_id: id, url } = file;
  const link = downloadLink(file, "Download", problem);
  const element = h("div", {}, link);
  get(`files/${id}`).then(
    ({ filename, content_type: type }) => {
      link.textContent = filename;
      if (type?.startsWith("image/")) fill(element, h("img", { src: local(url), alt: filename }), link);
      if (type?.startsWith("audio/")) fill(element, h("audio", { src: local(url), controls: true }), link);
    },
    // The link works without its name.
    () => {},
  );
  return element;
}
