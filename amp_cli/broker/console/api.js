// Calling the broker. The login is an HttpOnly cookie, which this code never handles.

import { $ } from "./dom.js";

const TIMEOUT_MS = 30_000;
const OVERDUE_MS = 3000;
const FIRST_RETRY_MS = 250;
const LAST_RETRY_MS = 4000;
const DATE_HEADER_ERROR_MS = 3000;

let skewMs = 0;

/** The broker's time, by which limits are judged, whatever this device's clock says. */
export const now = () => Date.now() + skewMs;

export const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

/** A request that failed. The status is 0 if the broker gave no answer. */
export class Failure extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

async function call(path, { signal, download, ...options }) {
  let response, answer;
  try {
    const signals = [!download && AbortSignal.timeout(TIMEOUT_MS), signal].filter(Boolean);
    response = await fetch(path, { ...options, signal: AbortSignal.any(signals) });
    answer = await (download && response.ok ? response.blob() : response.json());
  } catch {
    signal?.throwIfAborted();
    throw new Failure(0, "The broker did not answer. Try again.");
  }
  const skew = Date.parse(response.headers.get("date")) - Date.now();
  skewMs = Math.abs(skew) > DATE_HEADER_ERROR_MS ? skew : 0;
  if (!response.ok) throw new Failure(response.status, `${answer.detail?.[0]?.msg ?? answer.detail}.`);
  return answer;
}

export const get = (path, signal) => call(path, { signal });

/** Get a file's bytes, however long that takes. */
export const getBlob = (path) => call(path, { download: true });

export function post(path, fields = {}) {
  const headers = { "content-type": "application/json" };
  return call(path, { method: "POST", headers, body: JSON.stringify(fields) });
}

const failing = new Set();

/**
 * Get, and keep trying under a banner for as long as the broker is away. If the answer to a
 * `quick` request is overdue the banner shows too, since a hung broker fails nothing for long.
 */
export async function getPatiently(path, signal, { quick = false } = {}) {
  const request = Symbol();
  const warn = () => {
    failing.add(request);
    $("offline").hidden = false;
  };
  const overdue = quick && setTimeout(warn, OVERDUE_MS);
  try {
    for (let pause = FIRST_RETRY_MS; ; pause = Math.min(2 * pause, LAST_RETRY_MS)) {
      try {
        const answer = await get(path, signal);
        failing.clear();
        return answer;
      } catch (error) {
        if (!(error.status === 0 || error.status === 429 || error.status >= 500)) throw error;
      }
      warn();
      await sleep(pause);
    }
  } finally {
    clearTimeout(overdue);
    failing.delete(request);
    $("offline").hidden = failing.size === 0;
  }
}
