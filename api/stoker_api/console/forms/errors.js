// Puts the API's refusals in the form's own words.

/** Marks the control at fault, and returns the error with that control's label in place of the option's path. */
export function inFormsWords(error, { fields, settings, more, extras }) {
  const [first, option, ...path] = error.param?.split(".") ?? [];
  const named = (parent, name) => [...parent.querySelectorAll("[name]")].find((control) => control.name === name);
  const isExtra = first === "input" && Object.hasOwn(extras, option);
  const control = isExtra ? more : first === "input" ? named(fields, option) : named(settings, first);
  if (!control) return error;

  if (isExtra) more.closest("details").open = true;
  control.ariaInvalid = "true";
  control.focus();
  const label = control.labels[0];
  const place = isExtra
    ? `More options, ${[option, ...path].join(".")}`
    : (label.querySelector("span") ?? label).textContent;
  return { message: `${place}: ${error.message.replace(`${error.param}: `, "")}` };
}
