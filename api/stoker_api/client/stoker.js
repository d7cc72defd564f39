// Stoker's client for browsers and Node. stoker.d.ts describes it.

export { Stoker } from "./client.js";
export { StokerError } from "./errors.js";
export { ended, fold, unstarted } from "./fold.js";
