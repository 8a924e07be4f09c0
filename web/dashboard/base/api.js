// The HTTP API. Every address is relative, and every name in one is escaped here.

import { parse } from "./json.js";
import { toQuery } from "./routes.js";
import { setServerDate } from "./time.js";

const TIMEOUT_MS = 15_000;
const COMMAND_TIMEOUT_MS = 120_000;
const MOST_REQUESTS_A_PAGE = 10;
const LARGEST_PAGE = 1000;

/** Gets the event `doubt` when the session may have begun or ended. */
export const sessionChanges = new EventTarget();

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

async function request(address, { headers, ...options }, silence) {
  try {
    // A login in the page's own address would pass to a relative one, and fetch refuses such addresses.
    const target = new URL(address, location.origin + location.pathname);
    // With this header, a 401 does not make the browser ask for a password.
    const response = await fetch(target, { cache: "no-store", headers: { "X-Requested-With": "fetch", ...headers }, ...options });
    setServerDate(response.headers.get("Date"));
    if (address === "session" ? options.method : response.status === 401) sessionChanges.dispatchEvent(new Event("doubt"));
    if (response.headers.get("Content-Type")?.includes("problem+json")) throw new Problem(await response.json());
    return response.status === 204 ? null : parse(await response.text());
  } catch (error) {
    throw error instanceof Problem ? error : new Problem({ title: "No answer", status: 0, detail: silence });
  }
}

function get(parts, query) {
  return request(url(parts, query), { signal: AbortSignal.timeout(TIMEOUT_MS) }, "The server cannot be reached. Trying again…");
}

/** The server acts once on all requests that have the same `key`. */
function send(method, parts, { query, body, key } = {}) {
  const silence = "The server did not answer, so the command may or may not have arrived.";
  return request(url(parts, query), { method, body, headers: key && { "Idempotency-Key": key }, signal: AbortSignal.timeout(COMMAND_TIMEOUT_MS) }, silence);
}

/** `{ items, cursor }`. The server's pages can be short before the end, so this joins a few. */
async function page(parts, field, query, complete = (item) => item) {
  const items = [];
  let { cursor } = query;
  for (let n = 0; n < MOST_REQUESTS_A_PAGE; n++) {
    const answer = await get(parts, { ...query, cursor, limit: query.limit - items.length });
    items.push(...answer[field].map((item) => complete(item, answer)));
    cursor = answer.cursor;
    if (cursor === null || items.length >= query.limit) break;
  }
  return { items, cursor };
}

/** Yields a run's steps, turns, interventions or journal entries, a list at a time. */
async function* pagesOf(id, part, query) {
  for (let cursor; cursor !== null; ) {
    const answer = await get(["runs", id, part], { ...query, cursor, limit: LARGEST_PAGE });
    yield answer[part === "journal" ? "entries" : part];
    cursor = answer.cursor;
  }
}

function withOutcome(run, { results = {} }) {
  return Object.hasOwn(results, run.id) ? { ...run, outcome: results[run.id] } : run;
}

export const api = {
  health: () => get(["healthz"]),
  session: () => get(["session"]),
  logIn: (user, password) => send("POST", ["session"], { body: JSON.stringify({ user, password }) }),
  logOut: () => send("DELETE", ["session"]),
  denied: async (query) => (await get(["permissions"], query)).denied,
  fixedIds: async () => (await get(["permissions"])).ids ?? {},
  deniedOn: async (id) => (await get(["runs", id, "permissions"])).denied,
  limits: (query) => page(["limits"], "limits", query),
  watches: (query) => page(["watches"], "watches", query),
  forget: (topic) => send("DELETE", ["watches"], { query: { topic } }),
  workflows: async () => (await get(["workflows"])).workflows,
  queues: async () => (await get(["workers"])).queues,
  counts: async (query) => (await get(["counts"], query)).counts,
  runs: (query) => page(["runs"], "runs", query, withOutcome),
  run: (id, query) => get(["runs", id], query),
  result: (id, query) => get(["runs", id, "result"], query),
  pagesOf,
  allOf: async (id, part, query) => (await Array.fromAsync(pagesOf(id, part, query))).flat(),
  histories: async (id) => (await get(["runs", id, "histories"])).histories,
  waitKeys: async (id) => (await get(["runs", id, "waits"])).keys,
  rejected: (query) => page(["rejected"], "rejected", query),
  tables: async () => (await get(["tables"])).tables,
  records: (table, query) => page(["tables", table], "records", query),
  patchRecord: (table, id, fields) => send("PATCH", ["tables", table, id], { body: JSON.stringify(fields) }),
  start: (workflow, id, body, key) => send("POST", ["workflows", workflow, "runs"], { query: { id }, body, key }),
  signal: (id, name, body, key) => send("POST", ["runs", id, "signals", name], { body, key }),
  update: (id, name, body, key) => send("POST", ["runs", id, "updates", name], { query: { wait: "20s" }, body, key }),
  query: (id, name, body) => send("POST", ["runs", id, "queries", name], { body }),
  command: (id, verb, body, key) => send("POST", ["runs", id, verb], { body, key }),
  bulk: (verb, query, body, key) => send("POST", ["bulk", verb], { query, body, key }),
  bulks: async () => (await get(["bulk"])).bulks,
  stopBulk: (id) => send("POST", ["bulk", id, "stop"]),
};

/** The run that has this id, with the `address` that gives this very run: the API takes a trigger's id to mean the newest of its runs. */
export async function findRun(id) {
  const state = await api.run(id);
  if (state.id === id || `${state.id}~1` === id) return { ...state, address: id };
  try {
    return { ...(await api.run(`${id}~1`)), address: `${id}~1` };
  } catch (problem) {
    if (problem.status !== 404) throw problem;
    return { ...state, address: state.id };
  }
}
