// Generated from the schemas by `make reference`.

/** @type {import("./stoker.js").Rules} */
export const RULES = {
  progress: { rule: "replace", into: "progress", on_job: true },
  result: { rule: "merge", into: "result", on_job: false },
  deltas: { rule: "deltas", into: "outputs", on_job: false },
  beams: { rule: "replace", into: "outputs", on_job: false },
  text: { rule: "append", into: "text", on_job: false },
  segments: { rule: "append", into: "segments", on_job: false },
  words: { rule: "append", into: "words", on_job: false },
  partial: { rule: "replace", into: "partial", on_job: false },
  preview: { rule: "replace", into: "preview", on_job: false },
  logs: { rule: "append", into: "logs", on_job: true },
  result_files: { rule: "replace", into: "result_files", on_job: true },
};
