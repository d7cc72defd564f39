// The kinds of job that the server declares. They change only with a release.

import { get } from "./api.js";

let known;

/** A map from each kind's name. */
export async function kinds() {
  known ??= new Map((await get("kinds")).data.map((kind) => [kind.name, kind]));
  return known;
}
