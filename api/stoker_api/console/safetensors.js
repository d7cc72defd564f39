// Reads parts of a safetensors file of float32, so that a view need not fetch all of it.

import { send } from "./api.js";

/** Gives a function that takes a tensor's name, the place of the first number, and how many to read. */
export async function openTensors(fileId) {
  async function bytes(start, length) {
    const headers = { Range: `bytes=${start}-${start + length - 1}` };
    return (await send("GET", `files/${fileId}/content`, undefined, headers)).arrayBuffer();
  }
  const headerLength = Number(new DataView(await bytes(0, 8)).getBigUint64(0, true));
  const header = JSON.parse(new TextDecoder().decode(await bytes(8, headerLength)));
  return async (name, first, count) =>
    new Float32Array(await bytes(8 + headerLength + header[name].data_offsets[0] + 4 * first, 4 * count));
}
