// The public API, through the JavaScript client. That finds the API from its own address, under any prefix.

import { Stoker, StokerError } from "../v1/client/stoker.js";
import { showSilence } from "./banner.js";

// A frozen API refuses nothing. A poll that waits this long shows the banner, and a read gives up after the longer time.
const PATIENCE_SECONDS = 4;
const TIMEOUT_SECONDS = 30;

export const key = {
  get: () => sessionStorage.getItem("stoker-key"),
  set: (value) => (value ? sessionStorage.setItem("stoker-key", value) : sessionStorage.removeItem("stoker-key")),
};

// A page shows a failure at once, and its user or its next poll tries again.
export const stoker = new Stoker({ token: key.get, retrySeconds: 0 });

/** Asks for a sign-in if the key is refused, unless another has been given since the request left. */
async function noteRefusal(request) {
  const sent = key.get();
  try {
    return await request;
  } catch (error) {
    const isRefused = error.status === 401 && sent === key.get();
    if (isRefused) dispatchEvent(new CustomEvent("refused", { detail: sent && error.message }));
    throw error;
  }
}

export const send = (method, path, body, headers) => noteRefusal(stoker.request(method, path, { body, headers }));
export const post = async (path, body, headers) => (await send("POST", path, body, headers)).json();
export const submit = (kind, input, options) => noteRefusal(stoker.submit(kind, input, options));
export const upload = async (file, options) => (await noteRefusal(stoker.upload(file, options))).id;

/** For an idempotency key. A page on plain HTTP has no `crypto.randomUUID`. */
export const randomKey = () => crypto.getRandomValues(new Uint32Array(4)).join("-");

/** Gives a function that retries a batch or a workflow, only once even if an answer is lost, and opens the new one. */
export function retrying(section, id) {
  const headers = { "Idempotency-Key": randomKey() };
  return async () => {
    const made = await post(`${section}/${encodeURIComponent(id)}/retry`, undefined, headers);
    location.assign(`#/${section}/${made.id}`);
  };
}

export async function get(path, parse = JSON.parse) {
  const waiting = new AbortController();
  const giveUp = () => waiting.abort(new StokerError(0, { code: "unreachable", message: "Stoker does not answer." }));
  // Only the start of the answer is timed, since a large one may take long to arrive.
  const timer = setTimeout(giveUp, TIMEOUT_SECONDS * 1000);
  const answer = stoker.request("GET", path, { signal: waiting.signal }).finally(() => clearTimeout(timer));
  return parse(await (await noteRefusal(answer)).text());
}

/** A signed URL on this page's origin, which is the only one that its policy allows. */
export const local = (url) => url.slice(url.lastIndexOf("v1/files/"));

/** Runs `read` now, every so often, and soon after each call of the returned function, but never twice at once. */
export function poll(signal, milliseconds, read, problem) {
  let [wanted, wake, answeredAt] = [false, () => {}, new Date()];
  const setSilent = (isSilent) => signal.aborted || showSilence(isSilent ? answeredAt : null);
  signal.addEventListener("abort", () => showSilence(null));

  async function readOnce() {
    const late = setTimeout(() => setSilent(true), PATIENCE_SECONDS * 1000);
    const error = await read().then(
      () => null,
      (error) => error,
    );
    clearTimeout(late);
    if (!error) answeredAt = new Date();
    setSilent(error?.status === 0 || error?.status >= 500);
    // With no answer at all, the banner says all that is known.
    problem.show(error?.status === 0 ? null : error);
  }

  (async () => {
    while (!signal.aborted) {
      wanted = false;
      await readOnce();
      await new Promise((resolve) => setTimeout(resolve, 300));
      if (!wanted) await new Promise((resolve) => setTimeout((wake = resolve), milliseconds - 300));
    }
  })();
  return () => {
    wanted = true;
    wake();
  };
}
