// The HTTP API. Every address is relative, and every name in one is escaped here.

import { parse } from "./json.js";
import { toQuery } from "./routes.js";
import { setServerDate } from "./time.js";

const TIMEOUT_MS = 15_000;
const COMMAND_TIMEOUT_MS = 120_000;
const MOST_REQUESTS_A_PAGE = 10;

class Problem extends Error {
  /** `status` is 0 if no answer came. */
  constructor({ title, status, code, detail }) {
    super(detail);
    Object.assign(this, { title, status, code });
  }

  /** Whether asking again may help. */
  get passing() {
    return this.status === 0 || this.status >= 500;
  }
}

export function url(parts, query = {}) {
  // A browser drops "." and ".." from a path, escaped or not. The server reads "+." as ".".
  return parts.map((part) => encodeURIComponent(/^\.\.?$/.test(part) ? `+${part}` : part)).join("/") + toQuery(query);
}

export async function open(address, options) {
  // A login in the page's own address would pass to a relative one, and fetch refuses such addresses.
  const response = await fetch(new URL(address, location.origin + location.pathname), { cache: "no-store", ...options });
  setServerDate(response.headers.get("Date"));
  if (response.headers.get("Content-Type")?.includes("problem+json")) throw new Problem(await response.json());
  return response;
}

async function request(address, options, silence) {
  try {
    return parse(await (await open(address, options)).text());
  } catch (error) {
    throw error instanceof Problem ? error : new Problem({ title: "No answer", status: 0, detail: silence });
  }
}

function get(parts, query) {
  return request(url(parts, query), { signal: AbortSignal.timeout(TIMEOUT_MS) }, "The server cannot be reached. Trying again…");
}

function post(parts, { query, ...options } = {}) {
  const silence = "The server did not answer, so the command may or may not have arrived.";
  return request(url(parts, query), { method: "POST", signal: AbortSignal.timeout(COMMAND_TIMEOUT_MS), ...options }, silence);
}

/** `{ items, cursor }`. The server's pages can be short before the end, so this joins a few. */
async function page(parts, field, query) {
  const items = [];
  let { cursor } = query;
  for (let n = 0; n < MOST_REQUESTS_A_PAGE; n++) {
    const answer = await get(parts, { ...query, cursor, limit: query.limit - items.length });
    items.push(...answer[field]);
    cursor = answer.cursor;
    if (cursor === null || items.length >= query.limit) break;
  }
  return { items, cursor };
}

export const api = {
  health: () => get(["healthz"]),
  workflows: async () => (await get(["workflows"])).workflows,
  counts: async () => (await get(["counts"])).counts,
  runs: (query) => page(["runs"], "runs", query),
  run: (id) => get(["runs", id]),
  journal: (id, query) => get(["runs", id, "journal"], query),
  rejected: (query) => page(["rejected"], "rejected", query),
  tables: async () => (await get(["tables"])).tables,
  records: (table, query) => page(["tables", table], "records", query),
  start: (workflow, id, body) => post(["workflows", workflow, "runs"], { query: { id }, body }),
  signal: (id, name, body, key) => post(["runs", id, "signals", name], { body, headers: { "Idempotency-Key": key } }),
  cancel: (id, force) => post(["runs", id, "cancel"], { body: JSON.stringify({ force }) }),
  resume: (id) => post(["runs", id, "resume"]),
};
