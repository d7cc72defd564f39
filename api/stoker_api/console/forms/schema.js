// A form from a JSON Schema. A control that is left empty sets nothing, so its default holds.

import { upload } from "../api.js";
import { check, field, h } from "../dom.js";

/** The schema's fields, and a function that reads them. */
export function schemaForm(schema) {
  const controls = Object.entries(schema.properties ?? {}).map(([name, property]) => {
    const resolved = plain(property, schema);
    const label = property.title ?? name;
    return { name, ...control(label, resolved, schema.required?.includes(name) ?? false, schema) };
  });
  const note = h("p.faint", {}, "No fields are known. A model's own appear once a worker has loaded it.");

  async function read() {
    const entries = [];
    for (const { name, read } of controls) entries.push([name, await read()]);
    return Object.fromEntries(entries.filter(([, value]) => value !== undefined));
  }

  const isEmpty = !controls.length;
  return { element: h("div.fields", {}, isEmpty ? note : controls.map(({ element }) => element)), read, isEmpty };
}

/** With a reference followed, and without the null of an optional field. */
function plain(property, root) {
  const { $ref, anyOf, ...rest } = property;
  if ($ref) return plain({ ...root.$defs?.[$ref.split("/").at(-1)], ...rest }, root);
  const choices = anyOf?.filter(({ type }) => type !== "null");
  return choices?.length === 1 ? plain({ ...choices[0], ...rest }, root) : property;
}

function control(label, schema, required, root) {
  const { type, format, description, default: usual } = schema;
  const labelled = (input, read, hint = description) => ({ element: field(label, input, hint), read });
  const placeholder = usual == null ? "" : typeof usual === "string" ? usual : JSON.stringify(usual);

  const manyFiles = type === "array" && plain(schema.items ?? {}, root).format === "file";
  if (format === "file" || manyFiles) {
    const input = h("input", { type: "file", multiple: manyFiles, required });
    return labelled(input, async () => {
      const ids = await Promise.all([...input.files].map(upload));
      return manyFiles && ids.length ? ids : ids[0];
    });
  }
  if (schema.enum) {
    const choices = schema.enum.map((value, index) => new Option(value, index, false, value === usual));
    const select = h("select", { required }, usual == null && new Option("", ""), choices);
    return labelled(select, () => schema.enum[select.value]);
  }
  if (type === "boolean") {
    const box = check(label, { checked: usual === true });
    const read = () => (required || box.control.checked !== Boolean(usual) ? box.control.checked : undefined);
    return { element: h("div", {}, box, description && h("small", {}, description)), read };
  }
  if (type === "integer" || type === "number") {
    const bounds = { min: schema.minimum, max: schema.maximum, step: type === "integer" ? 1 : "any" };
    const input = h("input", { type: "number", required, placeholder, ...bounds });
    return labelled(input, () => (input.value ? Number(input.value) : undefined));
  }
  const area = h("textarea", { rows: 2, required, placeholder });
  if (type === "string") return labelled(area, () => area.value || undefined);
  return labelled(area, () => parsed(label, area.value), `${description ?? ""} As JSON.`.trim());
}

function parsed(label, text) {
  try {
    return text.trim() ? JSON.parse(text) : undefined;
  } catch (error) {
    throw new Error(`${label} is not JSON: ${error.message}`);
  }
}
