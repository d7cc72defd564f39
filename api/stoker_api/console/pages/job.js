import { fold, unstarted } from "../../v1/client/stoker.js";
import { get, poll, post, send, stoker } from "../api.js";
import { action, badge, fill, h, loading, problems, redraw } from "../dom.js";
import { kinds } from "../kinds.js";
import { listen } from "../live.js";
import { beamView } from "../views/beam.js";
import { embedView } from "../views/embed.js";
import { fieldsView } from "../views/fields.js";
import { imageView } from "../views/image.js";
import { inspectView } from "../views/inspect.js";
import { rerankView } from "../views/rerank.js";
import { speechView } from "../views/speech.js";
import { textView } from "../views/text.js";
import { timeline } from "../views/timeline.js";
import { whisperView } from "../views/whisper.js";
import * as words from "../words.js";

// Each takes the job and a box for errors, and returns its element and a function that brings it up to date.
const VIEWS = {
  generation: textView,
  beam: beamView,
  inspect: inspectView,
  whisper: whisperView,
  speech: speechView,
  image: imageView,
  embed: embedView,
  rerank: rerankView,
};

export function jobPage(signal, id) {
  const path = `jobs/${encodeURIComponent(id)}`;
  const [readProblem, problem] = [problems(), problems()];
  const [heading, state, buttons, body] = [
    h("h1", {}, "Job"),
    h("span", { role: "status" }),
    h("div.actions"),
    h("div.job", {}, loading()),
  ];
  const [meter, notes, facts, attempts] = [h("div.meter"), h("div"), h("dl.facts"), h("div")];
  const following = new AbortController();
  signal.addEventListener("abort", () => following.abort());
  let job, update, drawing;

  async function read() {
    if (job && words.ended(job)) return;
    const [fresh, known] = await Promise.all([get(path), kinds()]).finally(() => job || fill(body));
    if (signal.aborted) return;
    if (!job) return open(fresh, known.get(fresh.kind)?.progress);
    if (words.ended(fresh)) {
      // Also the way to the end where no socket gets through.
      job = fresh;
      following.abort();
    }
    // Events carry the result. These fields have no event of their own.
    const { queue, attempts, worker, started_at, cancel_requested, warnings } = fresh;
    if (!words.ended(job)) Object.assign(job, { queue, attempts, worker, started_at, cancel_requested, warnings });
    drawSoon();
  }

  function open(first, rules) {
    job = words.ended(first) ? first : unstarted(first, rules);
    let view;
    [view, update] = (Object.hasOwn(VIEWS, job.kind) ? VIEWS[job.kind] : fieldsView)(job, problem);
    heading.textContent = `${job.kind[0].toUpperCase()}${job.kind.slice(1)} job`;
    const input = h("details", {}, h("summary", {}, "Input"), h("pre", {}, JSON.stringify(job.input, null, 2)));
    const side = h(
      "aside",
      {},
      h("section.card", {}, h("h2", {}, "Details"), facts, input),
      h("section.card", {}, h("h2", {}, "Timeline"), attempts),
    );
    fill(body, h("div", {}, notes, h("section.card.result", { "aria-label": "Result" }, meter, view)), side);
    const onMessage = (message) => {
      job = fold(job, message, rules);
      if (message.type !== "progress") refresh();
      drawSoon();
    };
    if (!words.ended(job)) listen(following.signal, (options) => stoker.events(id, options), onMessage);
    draw();
  }

  function drawSoon() {
    drawing ??= requestAnimationFrame(draw);
  }

  function draw() {
    drawing = null;
    const over = words.ended(job);
    redraw(state, words.status(job), () => badge(words.status(job)));
    redraw(buttons, over, () =>
      over ? [action("Run again", retry, problem), erase()] : action("Cancel", cancel, problem),
    );
    redraw(meter, [job.status, job.queue, job.progress], () => progress(job));
    redraw(notes, [job.error, job.warnings], () => [
      job.error && h("p.problem", {}, job.error.message),
      job.warnings.map(({ message }) => h("p.warning", {}, message)),
    ]);
    const known = details(job);
    redraw(facts, known, () =>
      known.map(([name, value, href]) => [h("dt", {}, name), h("dd", {}, href ? h("a", { href }, value) : value)]),
    );
    fill(attempts, timeline(job));
    update(job);
  }

  const cancel = () => post(`${path}/cancel`).then(refresh);
  const retry = async () => location.assign(`#/jobs/${(await post(`${path}/retry`)).id}`);
  const confirm = "Erase this job and its outputs?";
  const erase = () =>
    action("Delete", () => send("DELETE", path).then(() => location.assign("#/jobs")), problem, { confirm });
  const refresh = poll(signal, 2000, read, readProblem);
  return [h("div.title", {}, heading, state, buttons), readProblem, problem, body];
}

function progress(job) {
  if (job.status === "queued") return h("p", {}, job.queue ? words.waiting(job.queue) : "Queued.");
  if (job.status !== "running") return null;
  const bar = h("progress", { "aria-label": "Progress" });
  if (job.progress?.total) Object.assign(bar, { max: job.progress.total, value: job.progress.done });
  return [bar, h("p", {}, job.progress ? words.progress(job.progress) : "Starting…")];
}

function details(job) {
  // Any other kind's result may use these names for something else.
  const { usage, seed, language } = (Object.hasOwn(VIEWS, job.kind) && job.result) || {};
  return [
    ["Id", job.id],
    ["Model", job.model],
    ["Submitted", new Date(job.created_at).toLocaleString()],
    ["Priority", job.priority || null],
    ["Group", job.group, `#/jobs?${new URLSearchParams({ group: job.group })}`],
    ["Retry of", job.retry_of, `#/jobs/${job.retry_of}`],
    ["Tokens", usage && `${words.count(usage.prompt_tokens)} read, ${words.count(usage.output_tokens)} written`],
    ["Language", language],
    ["Seed", Number.isSafeInteger(seed) ? seed : null],
    ["Webhook", job.webhook?.status],
  ].filter(([, value]) => value != null);
}
