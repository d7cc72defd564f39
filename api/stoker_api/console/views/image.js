import { get, local } from "../api.js";
import { fill, h, redraw } from "../dom.js";
import { downloadLink } from "../files.js";
import { ended } from "../words.js";
import { prompt } from "./prompt.js";

const SOURCES = { image_id: "Source picture", mask_id: "Mask" };

export function imageView(job, problem) {
  const [finished, note] = [h("div.finished"), h("p.faint")];
  const [picture, caption] = [h("img", { alt: "Preview" }), h("figcaption")];
  const preview = h("figure.preview", { hidden: true }, picture, caption);

  function update(job) {
    const { images = [], preview: latest } = job.result ?? {};
    redraw(
      finished,
      images.map((image) => image.file_id),
      () => images.map((image, index) => figure(image, index, problem)),
    );
    preview.hidden = !latest;
    if (latest && picture.src !== latest) picture.src = latest;
    caption.textContent = ended(job) ? "The last preview" : "Preview";
    note.textContent = latest || images.length ? "" : ended(job) ? "No image was made." : "No preview yet.";
  }

  const sources = Object.entries(SOURCES)
    .filter(([option]) => typeof job.input[option] === "string")
    .map(([option, label]) => source(job.input[option], label));
  const gallery = h("div.gallery", {}, finished, preview);
  return [[prompt(job.input), h("div.gallery.sources", {}, sources), gallery, note], update];
}

function source(fileId, label) {
  const element = h("figure");
  const caption = (text) => h("figcaption", {}, `${label}: ${text}`);
  get(`files/${encodeURIComponent(fileId)}`).then(
    ({ url, filename }) => fill(element, h("img", { src: local(url), alt: label }), caption(filename)),
    (error) => fill(element, caption(error.status === 404 ? "deleted" : error.message)),
  );
  return element;
}

function figure(file, index, problem) {
  const { url, width, height, seed } = file;
  return h(
    "figure",
    {},
    h("img", { src: local(url), width, height, alt: `Image ${index + 1}` }),
    h("figcaption", {}, `${width} × ${height}, seed ${seed} · `, downloadLink(file, "Download", problem)),
  );
}
