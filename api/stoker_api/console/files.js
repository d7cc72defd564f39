// Stored files' names, and downloads.

import { get, local } from "./api.js";
import { h } from "./dom.js";

const names = new Map();
let lastLookup = Promise.resolve();

export const isFileId = (value) => typeof value === "string" && /^file_\w+$/.test(value);

/** A text node that holds `fallback` until the file's name is known. */
export function fileName(id, fallback) {
  const text = new Text(fallback);
  if (!isFileId(id)) return text;
  if (!names.has(id)) {
    // One at a time, so that a page of recordings is no burst of requests.
    lastLookup = lastLookup
      .then(() => get(`files/${id}`))
      .then(
        ({ filename }) => filename,
        () => void names.delete(id),
      );
    names.set(id, lastLookup);
  }
  names.get(id).then((name) => (text.data = name ?? fallback));
  return text;
}

/** A signed URL may have expired by the time of a click, so this asks for a new one. */
export async function download(id) {
  const { url, filename } = await get(`files/${id}`);
  save(local(url), filename);
}

export function downloadLink({ file_id: id, url }, label, problem) {
  function onclick(event) {
    event.preventDefault();
    problem.show(null);
    download(id).catch(problem.show);
  }
  return h("a", { href: local(url), download: "", onclick }, label);
}

export function saveBlob(blob, name) {
  const href = URL.createObjectURL(blob);
  save(href, name);
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

const save = (href, name) => h("a", { href, download: name }).click();
