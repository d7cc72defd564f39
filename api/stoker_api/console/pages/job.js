import { fold, unstarted } from "../../v1/client/stoker.js";
import { get, poll, post, send, stoker } from "../api.js";
import { action, badge, facts, fill, h, loading, problems, redraw } from "../dom.js";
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

export function jobPage(signal, id, listAddress) {
  const path = `jobs/${encodeURIComponent(id)}`;
  const [readProblem, problem] = [problems(), problems()];
  const [heading, state, buttons, body] = [
    h("h1", {}, "Job"),
    h("span", { role: "status" }),
    h("div.actions"),
    h("div.job", {}, loading()),
  ];
  const [meter, notes, about, attempts] = [h("div.meter"), h("div"), h("div"), h("div")];
  const [result, given] = [h("section.card.result", { "aria-label": "Result" }), h("pre")];
  const following = new AbortController();
  signal.addEventListener("abort", () => following.abort());
  // `job` is what is shown. `streamed` adds up the events alone, so a socket that comes back repeats nothing.
  let job, streamed, isConnected, update, drawing, drawnInput;

  async function read() {
    if (job && words.ended(job) && !words.awaitsWebhook(job)) return;
    const [fresh, known] = await Promise.all([get(path), kinds()]).finally(() => job || fill(body));
    if (signal.aborted) return;
    if (!job) return open(fresh, known.get(fresh.kind)?.progress);
    // The socket may have brought the end while this answer was on its way.
    if (words.ended(job)) {
      job = { ...job, webhook: fresh.webhook };
      return drawSoon();
    }
    // Events carry the result. These fields have no event of their own.
    const { input, queue, attempts, worker, started_at, cancel_requested, warnings } = fresh;
    Object.assign(streamed, { input, queue, attempts, worker, started_at, cancel_requested, warnings });
    job = isConnected && !words.ended(fresh) ? streamed : fresh;
    if (words.ended(job)) following.abort();
    drawSoon();
  }

  function open(first, rules) {
    job = streamed = words.ended(first) ? first : unstarted(first, rules);
    heading.textContent = `${job.kind[0].toUpperCase()}${job.kind.slice(1)} job`;
    const input = h("details", {}, h("summary", {}, "Input"), given);
    const side = h(
      "aside",
      {},
      h("section.card", {}, h("h2", {}, "Details"), about, input),
      h("section.card", {}, h("h2", {}, "Timeline"), attempts),
    );
    fill(body, h("div", {}, notes, result), side);
    const onMessage = (message) => {
      job = streamed = fold(streamed, message, rules);
      if (message.type !== "progress") refresh();
      drawSoon();
    };
    const events = (options) => stoker.events(id, options);
    if (!words.ended(job)) listen(following.signal, events, onMessage, (connected) => (isConnected = connected));
    draw();
  }

  function drawSoon() {
    drawing ??= requestAnimationFrame(draw);
  }

  /** A job's references are replaced when it is due, and its view then starts again. */
  function drawInput() {
    drawnInput = job.input;
    const text = JSON.stringify(job.input, null, 2);
    if (given.textContent === text) return;
    given.textContent = text;
    let view;
    [view, update] = (Object.hasOwn(VIEWS, job.kind) ? VIEWS[job.kind] : fieldsView)(job, problem);
    fill(result, meter, view);
  }

  function draw() {
    drawing = null;
    if (job.input !== drawnInput) drawInput();
    const over = words.ended(job);
    redraw(state, words.status(job), () => badge(words.status(job)));
    redraw(buttons, over, () => [
      h("a.button", { href: `#/new/${job.kind}?from=${job.id}` }, "Edit and run"),
      over ? erase() : action("Cancel", cancel, problem),
    ]);
    redraw(meter, [job.status, job.queue, job.progress], () => progress(job));
    redraw(notes, [job.error, job.warnings], () => [
      job.error && h("p.problem", {}, job.error.message),
      job.warnings.map(({ message }) => h("p.warning", {}, message)),
    ]);
    const known = details(job);
    redraw(about, known, () => facts(known));
    fill(attempts, timeline(job));
    update(job);
  }

  const cancel = () => post(`${path}/cancel`).then(refresh);
  const confirm = "Erase this job and its outputs?";
  const erase = () =>
    action("Delete", () => send("DELETE", path).then(() => location.assign(listAddress)), problem, { confirm });
  const refresh = poll(signal, 2000, read, readProblem);
  return [h("div.title", {}, heading, state, buttons), readProblem, problem, body];
}

function progress(job) {
  if (job.queue?.reason === "workers_failing") {
    return h("p", {}, words.waiting(job.queue), " ", h("a", { href: "#/fleet" }, "See the fleet."));
  }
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
    ["Tokens", words.tokens(usage)],
    ["Language", language],
    ["Seed", Number.isSafeInteger(seed) ? seed : null],
    ["Webhook", job.webhook?.status],
  ];
}
