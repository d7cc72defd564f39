// A form from a JSON Schema. A control that is left empty sets nothing, so its default holds.

import { check, field, h } from "../dom.js";
import { fileField } from "./file.js";
import { parseJson, parseNumber } from "./numbers.js";
import { put } from "./values.js";

/** The schema's fields, with `read`, and `write`, which returns the options that no field can hold. */
export function schemaForm(schema) {
  const controls = Object.entries(schema.properties ?? {}).map(([name, property]) => {
    const resolved = plain(property, schema);
    const label = property.title ?? name;
    const made = control(label, resolved, schema.required?.includes(name) ?? false, schema);
    made.element.querySelector("input, select, textarea").name = name;
    return { name, ...made };
  });
  const note = h("p.faint", {}, "No fields are known. A model's own appear once a worker has loaded it.");

  async function read() {
    const entries = [];
    for (const { name, read } of controls) entries.push([name, await read()]);
    return Object.fromEntries(entries.filter(([, value]) => value !== undefined));
  }

  function write(input) {
    const rest = { ...input };
    for (const { name, write } of controls) if (Object.hasOwn(input, name) && write(input[name])) delete rest[name];
    return rest;
  }

  const isEmpty = !controls.length;
  const element = h("div.fields", {}, isEmpty ? note : controls.map(({ element }) => element));
  return { element, read, write, isEmpty };
}

/** With a reference followed, and without the null of an optional field. */
function plain(property, root) {
  const { $ref, anyOf, ...rest } = property;
  if ($ref) return plain({ ...root.$defs?.[$ref.split("/").at(-1)], ...rest }, root);
  const choices = anyOf?.filter(({ type }) => type !== "null");
  return choices?.length === 1 ? plain({ ...choices[0], ...rest }, root) : property;
}

/** Its `write` says whether it could take the value. */
function control(label, schema, required, root) {
  const { type, format, description, default: usual } = schema;
  const labelled = (input, read, write, hint = description) => ({ element: field(label, input, hint), read, write });
  const placeholder = usual == null ? "" : typeof usual === "string" ? usual : JSON.stringify(usual);

  const manyFiles = type === "array" && plain(schema.items ?? {}, root).format === "file";
  if (format === "file" || manyFiles) {
    const element = fileField(label, { multiple: manyFiles, required }, description);
    const { read, write } = element.querySelector("input");
    return { element, read, write };
  }
  if (schema.enum) {
    const choices = schema.enum.map((value, index) => new Option(value, index, false, value === usual));
    const select = h("select", { required }, usual == null && new Option("", ""), choices);
    const write = (value) => schema.enum.includes(value) && put(select, schema.enum.indexOf(value));
    return labelled(select, () => schema.enum[select.value], write);
  }
  if (type === "boolean") {
    const box = check(label, { checked: usual === true });
    const read = () => (required || box.control.checked !== Boolean(usual) ? box.control.checked : undefined);
    function write(value) {
      box.control.checked = value === true;
      // With no default, an empty box sets nothing, which is not the same as false.
      return (read() ?? usual) === value;
    }
    return { element: h("div", {}, box, description && h("small", {}, description)), read, write };
  }
  if (type === "integer" || type === "number") {
    const bounds = { min: schema.minimum, max: schema.maximum, step: type === "integer" ? 1 : "any" };
    const input = h("input", { type: "number", required, placeholder, ...bounds });
    const write = (value) => typeof value === "number" && put(input, value);
    return labelled(input, () => (input.value ? parseNumber(input.value) : undefined), write);
  }
  const area = h("textarea", { rows: 2, required, placeholder });
  const writeText = (value) => typeof value === "string" && put(area, value);
  if (type === "string") return labelled(area, () => area.value || undefined, writeText);
  const writeJson = (value) => put(area, JSON.stringify(value));
  return labelled(area, () => parsed(label, area.value), writeJson, `${description ?? ""} As JSON.`.trim());
}

function parsed(label, text) {
  try {
    return text.trim() ? parseJson(text) : undefined;
  } catch (error) {
    throw new Error(`${label} is not JSON: ${error.message}`);
  }
}
