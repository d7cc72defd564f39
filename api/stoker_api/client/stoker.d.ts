import type { ErrorInfo, FileInfo, Folding, Inputs, JobFields, JobOptions, Results, Updates } from "./schemas.js";

export type * from "./schemas.js";

export type Kind = keyof Inputs;

/** Its result is whole once it has succeeded, and partial before. */
export type Job<K extends Kind = Kind> = {
  [One in K]: JobFields & { kind: One } & (
      | { status: "succeeded"; result: Results[One] }
      | { status: Exclude<JobFields["status"], "succeeded">; result: Partial<Results[One]> | null }
    );
}[K];

/** A job, or its id. */
export type JobRef<K extends Kind = Kind> = string | { id: string; kind: K };

export type JobEvent<K extends Kind = Kind> = { job_id: string; seq: number } & (
  | { type: "queued"; data: { queue: JobFields["queue"] } }
  | { type: "started"; data: { attempt: number; worker: string } }
  | { type: "progress"; data: Updates[K] }
  | { type: "snapshot" | "done" | "cancel" | "failed"; data: Job<K> }
);

/** After `resync`, some changes were missed. */
export type Change =
  | { type: "status"; job_id: string; seq: number; data: { status: JobFields["status"] } }
  | { type: "pool" | "resync"; data: Record<string, unknown> };

/** How each key of a progress event folds, as a kind's `progress` in `GET /v1/kinds`. */
export type Rules = Readonly<Record<string, Folding>>;

export interface ClientOptions {
  /** The API's address, with any path prefix. The default is the server that this module was loaded from. */
  url?: string | URL;
  /** A browser token or, outside a page, an API key. A function is asked before each request. */
  token?: string | (() => string | null | undefined | Promise<string | null | undefined>);
  /** How long to keep trying while Stoker is unreachable or busy. The default is 30. */
  retrySeconds?: number;
}

export interface CallOptions {
  /** Stops the call, and leaves the job running. */
  signal?: AbortSignal;
  retrySeconds?: number;
}

export interface SubmitOptions extends JobOptions, CallOptions {
  /** A repeat with this key gives the first job. Each call has a random one by default. */
  idempotencyKey?: string;
}

export interface UploadOptions extends CallOptions {
  /** The default is a `File`'s own name. */
  filename?: string;
  purpose?: string;
  idempotencyKey?: string;
}

export interface SocketOptions extends CallOptions {
  /** Called with true when the socket opens, and with false when it is lost. */
  onConnection?: (connected: boolean) => void;
  /** A socket that is silent for this long is tested, and replaced after as long again. The default is 20. */
  quietSeconds?: number;
}

export interface RequestOptions {
  /** Sent as JSON, unless it is a `FormData`. */
  body?: unknown;
  headers?: Record<string, string>;
  signal?: AbortSignal;
}

export class Stoker {
  constructor(options?: ClientOptions);

  /** Resolves once the job is stored. */
  submit<K extends Kind>(kind: K, input: Inputs[K], options?: SubmitOptions): Promise<Job<K>>;
  /** Submits, and waits for the end. A job that fails is returned, and not thrown. */
  run<K extends Kind>(kind: K, input: Inputs[K], options?: SubmitOptions): Promise<Job<K>>;
  get<K extends Kind = Kind>(job: JobRef<K>, options?: CallOptions): Promise<Job<K>>;
  /** The job once it has ended. It needs no socket. */
  wait<K extends Kind = Kind>(job: JobRef<K>, options?: CallOptions): Promise<Job<K>>;
  /** A running job may still be `running` in the answer, with `cancel_requested`. */
  cancel<K extends Kind = Kind>(job: JobRef<K>, options?: CallOptions): Promise<Job<K>>;
  upload(content: Blob, options?: UploadOptions): Promise<FileInfo>;

  /** The job after each of its events, up to its end. Each is a new object. */
  follow<K extends Kind = Kind>(job: JobRef<K>, options?: SocketOptions): AsyncGenerator<Job<K>, void>;
  /** The job's events from the start, or from the `seq` in `after`, up to the last. */
  events<K extends Kind = Kind>(
    job: JobRef<K>,
    options?: SocketOptions & { after?: number },
  ): AsyncGenerator<JobEvent<K>, void>;
  /** Changes of the tenant's jobs and pools. It needs a key, or a token with `all_jobs`. */
  watch(options?: SocketOptions): AsyncGenerator<Change, void>;

  /** One try at any route, such as `request("GET", "models")`. The path is what follows `/v1/`. */
  request(method: string, path: string, options?: RequestOptions): Promise<Response>;
}

/** A refusal by the API, or a failure to reach it. */
export class StokerError extends Error {
  constructor(
    status: number,
    error: Pick<ErrorInfo, "code" | "message" | "param">,
    options?: { retryAfter?: number; cause?: unknown },
  );
  /** 0 if there was no answer. */
  status: number;
  /** One of the API's codes, or else `unreachable` or `unexpected_answer`. */
  code: string;
  /** The field at fault. */
  param: string | null;
  /** Seconds, from `Retry-After`. */
  retryAfter: number;
}

export function ended(job: { status: string }): boolean;
/** The job as it was before its first event, for `fold` to start from. */
export function unstarted<K extends Kind>(job: Job<K> & { kind: K }, rules?: Rules): Job<K>;
/** The job after an event. Neither is changed. `rules` is for a kind that this release lacks. */
export function fold<K extends Kind>(job: Job<K> & { kind: K }, event: JobEvent<K>, rules?: Rules): Job<K>;
