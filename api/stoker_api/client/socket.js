// One WebSocket, read as a sequence of messages.

// A page cannot send a ping. This op names no job, so it changes nothing, and every socket answers it.
const PROBE = "unsubscribe";

export class Connection {
  /** The close code, once there is one. @type {number | undefined} */
  code;
  wasOpen = false;
  wentQuiet = false;
  #socket;
  /** @type {string[]} */
  #unread = [];
  #wake = () => {};

  /**
   * @param {URL} url
   * @param {object | undefined} op Sent when it opens.
   * @param {() => void} onOpen
   */
  constructor(url, op, onOpen) {
    if (typeof WebSocket === "undefined") throw new TypeError("There is no WebSocket here. Node has one from 22.");
    const socket = (this.#socket = new WebSocket(url));
    socket.onopen = () => {
      this.wasOpen = true;
      if (op) socket.send(JSON.stringify(op));
      onOpen();
    };
    socket.onmessage = ({ data }) => {
      this.#unread.push(data);
      this.#wake();
    };
    socket.onclose = ({ code }) => this.#ended(code);
    // Node follows a failed handshake's error with no close.
    socket.onerror = () => this.#ended(1006);
  }

  /**
   * Ends when the socket closes or goes quiet, and closes it when the reader leaves.
   * @param {number} quietSeconds
   * @param {AbortSignal | undefined} signal
   * @returns {AsyncGenerator<any, void>}
   */
  async *messages(quietSeconds, signal) {
    const wake = () => this.#wake();
    signal?.addEventListener("abort", wake);
    try {
      while (true) {
        signal?.throwIfAborted();
        const text = this.#unread.shift();
        if (text !== undefined) {
          const message = JSON.parse(text);
          if (message.op !== PROBE) yield message;
        } else if (this.code !== undefined) {
          return;
        } else if (!(await this.#isAlive(quietSeconds))) {
          this.wentQuiet = true;
          return;
        }
      }
    } finally {
      signal?.removeEventListener("abort", wake);
      this.#socket.onopen = this.#socket.onmessage = this.#socket.onclose = this.#socket.onerror = null;
      this.#socket.close();
    }
  }

  /** @param {number} code */
  #ended(code) {
    this.code ??= code;
    this.#wake();
  }

  /** @param {number} seconds A network that has gone away closes nothing. */
  async #isAlive(seconds) {
    if (await this.#wokenWithin(seconds)) return true;
    if (this.#socket.readyState === WebSocket.OPEN) this.#socket.send(JSON.stringify({ op: PROBE }));
    return this.#wokenWithin(seconds);
  }

  /** @type {(seconds: number) => Promise<boolean>} */
  #wokenWithin(seconds) {
    return new Promise((resolve) => {
      // A longer delay would overflow, and fire at once.
      const timer = setTimeout(() => resolve(false), Math.min(seconds * 1000, 2 ** 31 - 1));
      this.#wake = () => {
        clearTimeout(timer);
        resolve(true);
      };
    });
  }
}
