// The public API, through the JavaScript client. That finds the API from its own address, under any prefix.

import { Stoker } from "../v1/client/stoker.js";

export const key = {
  get: () => sessionStorage.getItem("stoker-key"),
  set: (value) => (value ? sessionStorage.setItem("stoker-key", value) : sessionStorage.removeItem("stoker-key")),
};

// A page shows a failure at once, and its user or its next poll tries again.
export const stoker = new Stoker({ token: key.get, retrySeconds: 0 });

function noteRefusal(error) {
  if (error.status === 401) dispatchEvent(new CustomEvent("refused", { detail: key.get() && error.message }));
  throw error;
}

export const send = (method, path, body, headers) => stoker.request(method, path, { body, headers }).catch(noteRefusal);
export const get = async (path) => (await send("GET", path)).json();
export const post = async (path, body) => (await send("POST", path, body)).json();
export const submit = (kind, input, options) => stoker.submit(kind, input, options).catch(noteRefusal);
export const upload = async (file) => (await stoker.upload(file).catch(noteRefusal)).id;

/** A signed URL on this page's origin, which is the only one that its policy allows. */
export const local = (url) => url.slice(url.lastIndexOf("v1/files/"));

/** Runs `read` now, every so often, and soon after each call of the returned function, but never twice at once. */
export function poll(signal, milliseconds, read, problem) {
  let wanted = false;
  let wake = () => {};
  (async () => {
    while (!signal.aborted) {
      wanted = false;
      await read().then(() => problem.show(null), problem.show);
      await new Promise((resolve) => setTimeout(resolve, 300));
      if (!wanted) await new Promise((resolve) => setTimeout((wake = resolve), milliseconds - 300));
    }
  })();
  return () => {
    wanted = true;
    wake();
  };
}
