// Who is signed in.

import { get, key } from "./api.js";

const known = new Map();

/** The key's `tenant` and `role`, which are asked for once. */
export function caller() {
  const asking = key.get();
  if (!known.has(asking)) {
    known.set(asking, get("me"));
    known.get(asking).catch(() => known.delete(asking));
  }
  return known.get(asking);
}
