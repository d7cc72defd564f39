// The open page's socket.

import { StokerError } from "../v1/client/stoker.js";
import { showSocketDown } from "./banner.js";

/** `open` takes the client's socket options, and returns its messages. */
export async function listen(signal, open, onMessage, onChange = () => {}) {
  function onConnection(connected) {
    showSocketDown(!connected);
    onChange(connected);
  }
  try {
    for await (const message of open({ signal, onConnection, retrySeconds: Infinity })) {
      if (!signal.aborted) onMessage(message);
    }
  } catch (error) {
    // The page's next poll meets the same refusal, and shows it.
    if (!(signal.aborted || error instanceof StokerError)) throw error;
  } finally {
    showSocketDown(false);
  }
}
