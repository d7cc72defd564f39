// A socket's messages, over as many connections as it takes.

/** @import * as api from "./stoker.js" */

import { StokerError, unreachable } from "./errors.js";
import { Connection } from "./socket.js";
import { Tries } from "./tries.js";

const NORMAL_CLOSURE = 1000;
const NOT_OPENED = "did not open. Stoker may be at its max_sockets, or a proxy may drop the Upgrade header.";

/**
 * @typedef {object} Feed
 * @property {() => Promise<URL>} address Asked before each connection.
 * @property {object} [op] Sent on each connection.
 * @property {() => Promise<boolean>} check Asks the same over HTTP, which says why it refuses. True if it is over.
 */

/**
 * @param {Feed} feed
 * @param {api.SocketOptions & {retrySeconds: number}} options
 * @returns {AsyncGenerator<any, void>}
 */
export async function* reconnecting(feed, { signal, retrySeconds, onConnection, quietSeconds = 20 }) {
  const tries = new Tries(retrySeconds, signal);
  while (true) {
    try {
      const url = await feed.address();
      const connection = new Connection(url, feed.op, () => onConnection?.(true));
      const began = performance.now();
      let heard = false;
      for await (const message of connection.messages(quietSeconds, signal)) {
        if (message.type === "rejected") throw rejection(message.error);
        heard = true;
        tries.succeeded();
        if (message.type !== "ok") yield message;
      }
      // A job can be silent for long. But a socket that closes as soon as it opens is not working.
      if (connection.wasOpen && performance.now() - began > 1000) tries.succeeded();
      // It may only have been busy with a large message.
      if (connection.wentQuiet) quietSeconds *= 2;
      if (!heard && (await feed.check()) && connection.code === NORMAL_CLOSURE) return;
      throw unreachable(`The socket to ${url.host} ${connection.wasOpen ? "was lost." : NOT_OPENED}`);
    } catch (error) {
      if (!signal?.aborted) onConnection?.(false);
      await tries.pauseAfter(error);
    }
  }
}

/** @param {api.ErrorInfo} error A socket's has no HTTP status of its own. */
function rejection(error) {
  /** @type {Record<string, number>} */
  const statuses = { authentication_error: 401, permission_error: 403, rate_limit_error: 429, server_error: 503 };
  return new StokerError(statuses[error.type] ?? 422, error, { retryAfter: 1 });
}
