/** @import * as api from "./stoker.js" */

/** @implements {api.StokerError} */
export class StokerError extends Error {
  /**
   * @param {number} status
   * @param {Pick<api.ErrorInfo, "code" | "message" | "param">} error
   * @param {{retryAfter?: number, cause?: unknown}} options
   */
  constructor(status, error, { retryAfter = 0, cause } = {}) {
    super(error.message, cause ? { cause } : {});
    this.name = "StokerError";
    this.status = status;
    this.code = error.code;
    this.param = error.param ?? null;
    this.retryAfter = retryAfter;
  }
}

/** @type {(message: string, cause?: unknown) => StokerError} */
export const unreachable = (message, cause) => new StokerError(0, { code: "unreachable", message }, { cause });

/** @type {(response: Response, remark?: string) => StokerError} */
export function unexpected(response, remark = "") {
  const message = `${response.url} answered ${response.status}${remark}.`;
  return new StokerError(response.status, { code: "unexpected_answer", message });
}

/** @param {Response} response One that is not `ok`. A proxy's has no error object. */
export async function refusal(response) {
  const body = /** @type {{error?: api.ErrorInfo} | null} */ (await response.json().catch(() => null));
  if (typeof body?.error?.code !== "string") return unexpected(response);
  return new StokerError(response.status, body.error, { retryAfter: Number(response.headers.get("Retry-After")) || 0 });
}
