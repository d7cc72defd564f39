// The calls. stoker.d.ts says what each does.

/** @import * as api from "./stoker.js" */

import { refusal, unexpected, unreachable } from "./errors.js";
import { ended, fold, isLast, unstarted } from "./fold.js";
import { reconnecting } from "./reconnect.js";
import { sleep, Tries } from "./tries.js";

const TOKEN_PREFIX = "stt_";

/** @implements {api.Stoker} */
export class Stoker {
  #root;
  #token;
  #retrySeconds;

  /** @param {api.ClientOptions} options */
  constructor({ url = servedFrom(), token, retrySeconds = 30, ...unknown } = {}) {
    const [name] = Object.keys(unknown);
    if (name) throw new TypeError(`Stoker takes url, token and retrySeconds (got ${name}).`);
    this.#root = rootOf(url);
    this.#token = token;
    this.#retrySeconds = retrySeconds;
  }

  /** @type {api.Stoker["submit"]} */
  async submit(kind, input, { idempotencyKey = randomKey(), signal, retrySeconds, ...options } = {}) {
    const headers = { "Idempotency-Key": idempotencyKey };
    return this.#call("POST", "jobs", { body: { ...options, kind, input }, headers }, { signal, retrySeconds });
  }

  /** @type {api.Stoker["run"]} */
  async run(kind, input, options = {}) {
    const { id } = await this.submit(kind, input, options);
    return this.wait({ id, kind }, options);
  }

  /** @type {api.Stoker["get"]} */
  async get(job, options = {}) {
    return this.#call("GET", pathOf(job), {}, options);
  }

  /** @type {api.Stoker["wait"]} */
  async wait(job, options = {}) {
    while (true) {
      const latest = await this.#call("GET", pathOf(job), { headers: { Prefer: "wait=25" } }, options);
      if (ended(latest)) return latest;
      // The answer comes at once from a replica that is stopping, or through a proxy that drops the header.
      await sleep(0.25, options.signal);
    }
  }

  /** @type {api.Stoker["cancel"]} */
  async cancel(job, options = {}) {
    return this.#call("POST", `${pathOf(job)}/cancel`, {}, options);
  }

  /** @type {api.Stoker["upload"]} */
  async upload(content, options = {}) {
    if (!(content instanceof Blob)) throw new TypeError("upload takes a Blob or a File.");
    const body = new FormData();
    if (options.purpose) body.append("purpose", options.purpose);
    if (options.filename) body.append("file", content, options.filename);
    else body.append("file", content);
    const headers = { "Idempotency-Key": options.idempotencyKey ?? randomKey() };
    return this.#call("POST", "files", { body, headers }, options);
  }

  /** @type {api.Stoker["follow"]} */
  async *follow(job, options = {}) {
    /** @type {any} */
    let latest = await this.get(job, options);
    if (ended(latest)) {
      yield latest;
      return;
    }
    latest = unstarted(latest);
    for await (const event of this.events(job, { ...options, after: 0 })) {
      latest = fold(latest, event);
      yield latest;
    }
  }

  /** @type {api.Stoker["events"]} */
  async *events(job, { after = 0, retrySeconds = this.#retrySeconds, ...options } = {}) {
    if (!(Number.isSafeInteger(after) && after >= 0)) throw new TypeError(`after is an event's seq (got ${after}).`);
    const { signal } = options;
    const feed = {
      address: () => this.#socketUrl(`${pathOf(job)}/ws?after=${after}`, { job_ids: [idOf(job)] }, signal),
      check: async () => ended(await this.#once("GET", pathOf(job), { signal })),
    };
    for await (const event of reconnecting(feed, { ...options, retrySeconds })) {
      after = event.seq;
      yield event;
      if (isLast(event)) return;
    }
  }

  /** @type {api.Stoker["watch"]} */
  async *watch({ retrySeconds = this.#retrySeconds, ...options } = {}) {
    const { signal } = options;
    const feed = {
      address: () => this.#socketUrl("ws", { all_jobs: true }, signal),
      op: { op: "watch" },
      check: () => this.#once("GET", "jobs?limit=1&brief=true", { signal }).then(() => false),
    };
    yield* reconnecting(feed, { ...options, retrySeconds });
  }

  /** @type {api.Stoker["request"]} */
  async request(method, path, { body, headers, signal } = {}) {
    const sent = new Headers(headers);
    const credential = await this.#credential();
    if (credential) sent.set("Authorization", `Bearer ${credential}`);
    const isJson = body !== undefined && !(body instanceof FormData);
    if (isJson) sent.set("Content-Type", "application/json");
    // Made first, so that a mistake in it is not taken for the network's.
    const request = new Request(this.#root + path, {
      method,
      headers: sent,
      body: isJson ? JSON.stringify(body) : body,
    });
    const response = await this.#received(fetch(request, { signal }), signal);
    if (!response.ok) throw await refusal(response);
    return response;
  }

  /**
   * Only for a request that is safe to repeat.
   * @type {(method: string, path: string, request: api.RequestOptions, options: api.CallOptions) => Promise<any>}
   */
  async #call(method, path, request, { signal, retrySeconds = this.#retrySeconds }) {
    const tries = new Tries(retrySeconds, signal);
    while (true) {
      try {
        return await this.#once(method, path, { ...request, signal });
      } catch (error) {
        await tries.pauseAfter(error);
      }
    }
  }

  /** @type {(method: string, path: string, request: api.RequestOptions) => Promise<any>} */
  async #once(method, path, request) {
    const response = await this.request(method, path, request);
    const text = await this.#received(response.text(), request.signal);
    try {
      return JSON.parse(text);
    } catch {
      throw unexpected(response, " with no JSON. Check that url is Stoker's");
    }
  }

  /** @type {<T>(transfer: Promise<T>, signal: AbortSignal | undefined) => Promise<T>} */
  async #received(transfer, signal) {
    try {
      return await transfer;
    } catch (cause) {
      signal?.throwIfAborted();
      const { origin } = new URL(this.#root);
      // A browser reports a refusal by CORS as it does a network's failure.
      const isForeign = globalThis.location && location.origin !== origin;
      const hint = isForeign ? ` Check that cors_origins lists ${location.origin}.` : "";
      throw unreachable(`Stoker cannot be reached at ${origin}.${hint}`, cause);
    }
  }

  async #credential() {
    return typeof this.#token === "function" ? this.#token() : this.#token;
  }

  /**
   * A browser's socket has no headers, and a key never goes in a URL. So a key is traded for a token.
   * @type {(path: string, jobs: object, signal: AbortSignal | undefined) => Promise<URL>}
   */
  async #socketUrl(path, jobs, signal) {
    let token = await this.#credential();
    if (!token?.startsWith(TOKEN_PREFIX)) {
      ({ token } = await this.#once("POST", "tokens", { body: { ...jobs, ttl_seconds: 60 }, signal }));
    }
    const url = new URL(this.#root.replace(/^http/, "ws") + path);
    url.searchParams.set("token", String(token));
    return url;
  }
}

/** The API that served this module, if one did. */
function servedFrom() {
  return import.meta.url.match(/^(https?:.+)\/v1\/client\/[^/]+$/)?.[1];
}

/** @param {string | URL | undefined} url In a page, it may be relative. */
function rootOf(url) {
  const page = globalThis.location?.href;
  const parsed = url !== undefined && URL.canParse(url, page) ? new URL(url, page) : undefined;
  if (!parsed || !/^https?:$/.test(parsed.protocol)) {
    throw new TypeError(`Stoker's url must start with http:// or https:// (got ${url}).`);
  }
  return `${parsed.origin}${parsed.pathname.replace(/\/+$/, "")}/v1/`;
}

/** @param {api.JobRef} job */
function idOf(job) {
  const id = typeof job === "string" ? job : job?.id;
  if (!id) throw new TypeError(`A job or its id is needed (got ${job}).`);
  return id;
}

/** @param {api.JobRef} job */
const pathOf = (job) => `jobs/${encodeURIComponent(idOf(job))}`;

/** A page on plain HTTP has no `crypto.randomUUID`. */
const randomKey = () => crypto.getRandomValues(new Uint32Array(4)).join("-");
