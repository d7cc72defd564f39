// Reads and fills controls, each of which is named for the option that it sets.

import { parseNumber } from "./numbers.js";

const tickedValue = ({ value }) => value === "on" || JSON.parse(value);

/** A control that is left empty sets nothing. */
export async function valuesOf(controls) {
  const values = {};
  for (const control of controls) {
    const value = await valueOf(control);
    if (value !== undefined) values[control.name] = value;
  }
  return values;
}

function valueOf(control) {
  const { type, value, checked } = control;
  if (type === "file") return control.read();
  if (type === "checkbox") return checked ? tickedValue(control) : undefined;
  if (value) return type === "number" ? parseNumber(value) : value;
}

/** Sets every control, and returns the values that none of them can hold. */
export function setValues(controls, values) {
  const rest = { ...values };
  for (const control of controls) if (setValue(control, values[control.name])) delete rest[control.name];
  return rest;
}

function setValue(control, value) {
  if (control.type === "file") return control.write(value);
  if (control.type === "checkbox") return (control.checked = value === tickedValue(control));
  return put(control, typeof value === (control.type === "number" ? "number" : "string") ? value : "");
}

/** Says whether the control now holds exactly this. One drops a carriage return, for example, and is then left empty. */
export function put(control, value) {
  control.value = value;
  if (control.value !== String(value)) control.value = "";
  return control.value !== "";
}
