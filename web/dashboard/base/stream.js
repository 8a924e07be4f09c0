// A run's server-sent events. A browser has six connections to a server for all its tabs, so all pages share one.

import { parse } from "./json.js";

const script = new URL(import.meta.resolve("./stream-worker.js"));
let port;
let serial = 0;

/** Calls `take(type, event)` for each event after `seq`, until the stream ends or breaks, or the tab is hidden. */
export async function readEvents(id, seq, signal, take) {
  if (signal.aborted || document.hidden) return;
  // A phone may lack shared workers. It shows one tab at a time, and a hidden tab reads nothing.
  port ??= globalThis.SharedWorker ? new SharedWorker(script, { type: "module" }).port : new Worker(script, { type: "module" });
  const reader = ++serial;
  const listening = new AbortController();
  await new Promise((stop) => {
    function receive({ data }) {
      if (data.reader !== reader) return;
      if (data.type === "end") stop();
      else take(data.type, parse(data.text).event);
    }
    port.addEventListener("message", receive, { signal: listening.signal });
    signal.addEventListener("abort", stop, { signal: listening.signal });
    document.addEventListener("visibilitychange", stop, { signal: listening.signal });
    addEventListener("pagehide", stop, { signal: listening.signal });
    port.start?.();
    port.postMessage({ reader, id, seq });
  });
  listening.abort();
  port.postMessage({ reader });
}
