import { local } from "../api.js";
import { fill, h, redraw } from "../dom.js";
import { downloadLink } from "../files.js";
import { clock, ended } from "../words.js";

/** Plays the sentences in turn while they are made, and the whole recording once there is one. */
export function speechView(job, problem) {
  const audio = h("audio", { controls: true, preload: "metadata" });
  const [lines, note, download] = [h("div.transcript"), h("p.faint"), h("div.tools")];
  let [segments, sentence, isWhole, waitsForNext] = [[], -1, false, false];

  function load(index) {
    [sentence, isWhole, waitsForNext] = [index, false, false];
    audio.src = local(segments[index].audio.url);
  }

  function play(index) {
    if (isWhole) audio.currentTime = segments[index].start;
    else load(index);
    // A browser may refuse, and then its own button still works.
    audio.play().catch(() => {});
  }

  audio.ontimeupdate = () => {
    const now = isWhole ? segments.findLastIndex(({ start }) => start <= audio.currentTime + 0.01) : sentence;
    lines.querySelector("[aria-current]")?.removeAttribute("aria-current");
    lines.children[now]?.lastChild.setAttribute("aria-current", "true");
  };
  audio.onended = () => {
    waitsForNext = !isWhole;
    update(job);
  };

  function line({ start, text }, index) {
    const button = h("button.quiet", { onclick: () => play(index), "aria-label": `Play from ${clock(start)}` }, clock(start));
    return h("p", {}, button, h("span.text", { dir: "auto" }, text));
  }

  function update(latest) {
    job = latest;
    const whole = job.result?.audio;
    segments = job.result?.segments ?? [];
    if (segments.length < lines.children.length) fill(lines);
    for (let index = lines.children.length; index < segments.length; index++) lines.append(line(segments[index], index));
    if (waitsForNext && segments[sentence + 1]) play(sentence + 1);
    else if (whole && job.input.format !== "pcm" && !isWhole && audio.paused && (audio.ended || !audio.currentTime)) {
      [isWhole, waitsForNext, audio.src] = [true, false, local(whole.url)];
    } else if (sentence < 0 && !isWhole && segments.length) load(0);
    audio.hidden = !segments.length;
    note.textContent = segments.length ? "" : ended(job) ? "Nothing was spoken." : "No sound yet.";
    const label = `Download .${job.input.format ?? "wav"}`;
    redraw(download, whole?.file_id, () => whole && downloadLink(whole, label, problem));
  }

  return [[audio, lines, note, download], update];
}
