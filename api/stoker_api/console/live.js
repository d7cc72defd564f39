// One WebSocket for the open page. After a break it connects again, and goes on from the last event.

import { post } from "./api.js";

/** `opening` gives the op to send on each connect. */
export async function listen(signal, opening, onMessage) {
  const offline = document.getElementById("offline");
  for (let failures = 0; !signal.aborted; failures++) {
    try {
      // A key never goes in a URL, and a browser's socket has no headers.
      const { token } = await post("tokens", { all_jobs: true, ttl_seconds: 60 });
      const url = new URL(`v1/ws?token=${token}`, location.href.replace(/^http/, "ws"));
      await new Promise((resolve) => {
        if (signal.aborted) return resolve();
        const socket = new WebSocket(url);
        signal.addEventListener("abort", () => socket.close());
        socket.onclose = resolve;
        socket.onmessage = ({ data }) => {
          const message = JSON.parse(data);
          if (message.type === "ok") [failures, offline.hidden] = [0, true];
          if (message.type === "rejected") socket.close();
          else if (!signal.aborted) onMessage(message);
        };
        socket.onopen = () => socket.send(JSON.stringify(opening()));
      });
    } catch {
      // The banner below says all that the user can act on.
    }
    if (signal.aborted) return;
    offline.hidden = false;
    signal.addEventListener("abort", () => (offline.hidden = true));
    await new Promise((resolve) => setTimeout(resolve, Math.min(3000, 250 * 2 ** failures)));
  }
}
