// The open page's socket, and the banner that shows while it is down.

import { StokerError } from "../v1/client/stoker.js";

/** `open` takes the client's socket options, and returns its messages. */
export async function listen(signal, open, onMessage) {
  const offline = document.getElementById("offline");
  const onConnection = (connected) => (offline.hidden = connected);
  try {
    for await (const message of open({ signal, onConnection, retrySeconds: Infinity })) {
      if (!signal.aborted) onMessage(message);
    }
  } catch (error) {
    // The page's next poll meets the same refusal, and shows it.
    if (!(signal.aborted || error instanceof StokerError)) throw error;
  } finally {
    offline.hidden = true;
  }
}
