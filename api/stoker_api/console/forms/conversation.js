// The messages that come before a generation's prompt. With any, the prompt is the user's last turn.

import { h, options } from "../dom.js";

const ROLES = ["system", "user", "assistant"];

function isPlain(message) {
  const { role, content, ...more } = message ?? {};
  return ROLES.includes(role) && typeof content === "string" && /^[^\r]+$/.test(content) && !Object.keys(more).length;
}

export function conversation() {
  const turns = h("div.turns");
  const add = h("button", { type: "button" });
  const messages = () => [...turns.children].map((turn) => turn.read());
  const relabel = () => (add.textContent = turns.children.length ? "Add a turn" : "Add a system message");

  function append({ role, content }) {
    const speaker = Object.assign(h("select", { "aria-label": "Role" }, options(ROLES)), { value: role });
    const text = h("textarea", { "aria-label": "Message", rows: 2, value: content });
    const remove = h("button.quiet", { type: "button" }, "Remove");
    const read = () => ({ role: speaker.value, content: text.value });
    const turn = turns.appendChild(h("div.turn", { read }, speaker, remove, text));
    remove.onclick = () => {
      turn.remove();
      relabel();
      add.focus();
    };
    relabel();
    return text;
  }

  add.onclick = () => {
    const last = messages().at(-1)?.role;
    append({ role: !last ? "system" : last === "user" ? "assistant" : "user", content: "" }).focus();
  };
  relabel();

  function toInput(values) {
    const earlier = messages().filter(({ content }) => content);
    if (!earlier.length) return values;
    const { prompt, apply_chat_template: _, ...rest } = values;
    return { ...rest, messages: [...earlier, { role: "user", content: prompt }] };
  }

  /** A conversation with images, tools or an unfinished turn is left as it is. */
  function toValues(input) {
    const { messages: given, ...rest } = input;
    if (!given?.every?.(isPlain) || given.at(-1)?.role !== "user" || input.continue_final_message) return input;
    given.slice(0, -1).forEach(append);
    return { ...rest, prompt: given.at(-1).content, apply_chat_template: true };
  }

  return { element: h("div.conversation", {}, turns, add), toInput, toValues };
}
