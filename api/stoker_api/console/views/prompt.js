import { h } from "../dom.js";
import { turnsOf } from "../inputs.js";

/** What a text or image job was given. */
export function prompt(input) {
  return h(
    "div.prompt",
    {},
    turnsOf(input).map(([role, text]) => [h("h2", {}, role), h("p.text", { dir: "auto", tabIndex: 0 }, text)]),
  );
}
