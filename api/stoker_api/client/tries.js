// Whether to ask again, and when.

import { StokerError } from "./errors.js";

// 0 is no answer at all.
const PASSING = [0, 429, 502, 503, 504];

/** The tries of one request or socket. */
export class Tries {
  #seconds;
  #signal;
  #failures = 0;
  #failingSince = 0;

  /**
   * @param {number} seconds
   * @param {AbortSignal | undefined} signal
   */
  constructor(seconds, signal) {
    this.#seconds = seconds;
    this.#signal = signal;
  }

  succeeded() {
    this.#failures = 0;
  }

  /** @param {unknown} error Thrown again if there should be no next try. */
  async pauseAfter(error) {
    this.#signal?.throwIfAborted();
    if (!(error instanceof StokerError && PASSING.includes(error.status))) throw error;
    const now = performance.now() / 1000;
    if (this.#failures === 0) this.#failingSince = now;
    this.#failures += 1;
    const left = this.#failingSince + this.#seconds - now;
    if (left <= 0) throw error;
    // At random, so that a replica's clients do not all come back at once.
    const backoff = Math.min(3, 0.1 * 2 ** this.#failures) * (0.5 + Math.random() / 2);
    await sleep(Math.min(left, Math.max(backoff, error.retryAfter)), this.#signal);
    this.#signal?.throwIfAborted();
  }
}

/** @type {(seconds: number, signal: AbortSignal | undefined) => Promise<void>} */
export function sleep(seconds, signal) {
  return new Promise((resolve) => {
    const timer = setTimeout(wake, seconds * 1000);
    signal?.addEventListener("abort", wake);

    function wake() {
      clearTimeout(timer);
      signal?.removeEventListener("abort", wake);
      resolve();
    }
  });
}
