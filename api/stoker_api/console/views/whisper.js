import { get, local, send } from "../api.js";
import { action, fill, h, redraw } from "../dom.js";
import { isFileId, saveBlob } from "../files.js";
import { clock, ended } from "../words.js";

export function whisperView(job, problem) {
  const audio = h("audio", { controls: true, preload: "metadata" });
  const [name, lines, note, downloads] = [h("h2.file"), h("div.transcript"), h("p.faint"), h("div.tools")];
  // Each is [start, end, element].
  let [timed, shown, wordsShown, current] = [[], [], 0, null];

  const unplayable = (why) => audio.replaceWith(h("p.faint", {}, why));
  audio.onerror = () => unplayable("This browser cannot play the recording.");
  const { file_id: fileId } = job.input;
  const recording = isFileId(fileId) ? get(`files/${fileId}`) : Promise.reject(new Error("No recording has come."));
  recording.then(
    (file) => ([name.textContent, audio.src] = [file.filename, local(file.url)]),
    (error) => unplayable(error.status === 404 ? "The recording has been deleted." : error.message),
  );

  function follow() {
    const now = timed.findLast(([start]) => start <= audio.currentTime + 0.01);
    const element = now && audio.currentTime < now[1] + 0.5 ? now[2] : null;
    if (element !== current) {
      current?.removeAttribute("aria-current");
      (current = element)?.setAttribute("aria-current", "true");
      const top = (current?.closest("p") ?? lines).offsetTop - lines.clientHeight / 2;
      if (current) lines.scrollTo({ top, behavior: "smooth" });
    }
  }
  // `timeupdate` alone comes four times a second, which skips short words.
  const whilePlaying = () => (follow(), audio.paused || requestAnimationFrame(whilePlaying));
  Object.assign(audio, { ontimeupdate: follow, onplay: whilePlaying });

  function line(segment, words) {
    const seek = (start) => () => (audio.currentTime = start);
    const parts = [];
    for (let at = 0, found; words[wordsShown] && (found = segment.text.indexOf(words[wordsShown].word, at)) >= 0;) {
      const { word, start, end } = words[wordsShown++];
      parts.push(segment.text.slice(at, found), h("span", { onclick: seek(start) }, word));
      timed.push([start, end, parts.at(-1)]);
      at = found + word.length;
    }
    const text = h("span.text", { dir: "auto" }, parts.length ? parts : segment.text);
    if (!parts.length) timed.push([segment.start, segment.end, text]);
    const marks = [segment.channel && `Channel ${segment.channel}`, segment.language].filter(Boolean);
    if (marks.length) text.prepend(h("small", {}, `${marks.join(", ")}: `));
    const label = `Go to ${clock(segment.start)}`;
    return h(
      "p",
      {},
      h("button.quiet", { onclick: seek(segment.start), "aria-label": label }, clock(segment.start)),
      text,
    );
  }

  async function download(format) {
    // A player loads the subtitles that share the recording's name.
    const stem = await recording.then(
      ({ filename }) => filename.replace(/(?<=.)\.[^.]*$/, ""),
      () => job.id,
    );
    saveBlob(await (await send("GET", `jobs/${job.id}/transcript?format=${format}`)).blob(), `${stem}.${format}`);
  }

  function update(job) {
    const { segments = [], words } = job.result ?? {};
    if (shown.some((text, index) => text !== segments[index]?.text)) {
      [timed, shown, wordsShown] = [[], [], 0];
      fill(lines);
    }
    for (const segment of segments.slice(shown.length)) {
      lines.append(line(segment, words ?? []));
      shown.push(segment.text);
    }
    note.textContent = (!ended(job) && job.result?.partial) || (segments.length ? "" : whyEmpty(job));
    const ready = ended(job) && segments.length > 0;
    redraw(
      downloads,
      ready,
      () =>
        ready &&
        ["srt", "vtt", "txt"].map((format) => action(`Download .${format}`, () => download(format), problem)),
    );
  }

  return [[name, audio, lines, note, downloads], update];
}

function whyEmpty(job) {
  if (job.status === "succeeded") return "No speech was found.";
  return ended(job) ? "Nothing was transcribed." : "No words yet.";
}
