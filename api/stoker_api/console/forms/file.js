// A field for files to upload, which may instead keep those of an earlier job.

import { randomKey, upload } from "../api.js";
import { field, fill, h } from "../dom.js";
import { fileName, isFileId } from "../files.js";

const uploads = new WeakMap();

/** A file is stored once, so that a form which is sent again is the same request. */
async function idOf(file) {
  if (!uploads.has(file)) uploads.set(file, { idempotencyKey: randomKey() });
  const sent = uploads.get(file);
  return (sent.id ??= await upload(file, { idempotencyKey: sent.idempotencyKey }));
}

/** Its input has `read`, which uploads and gives the id or ids, and `write`, which keeps such a value if it can. */
export function fileField(label, { required = false, ...properties }, hint) {
  const input = h("input", { type: "file", required, read, write, onchange: () => keep([]), ...properties });
  const note = h("small.kept");
  let kept = [];

  function keep(ids) {
    kept = ids;
    input.required = required && !ids.length;
    const names = ids.map((id, index) => [index > 0 && ", ", fileName(id, id)]);
    const remove = h("button.quiet", { type: "button", onclick: () => keep([]) }, "Remove");
    fill(note, ids.length > 0 && ["Keeping ", ...names, " ", remove]);
  }

  async function read() {
    const ids = kept.length ? kept : await Promise.all([...input.files].map(idOf));
    return input.multiple && ids.length ? ids : ids[0];
  }

  function write(value) {
    const ids = [value].flat();
    keep(ids.every(isFileId) ? ids : []);
    return kept.length > 0;
  }

  // The note is outside the label, whose every click opens the file chooser.
  return h("div", {}, field(label, input, hint), note);
}
