// A run's server-sent events. EventSource would hide why a stream was refused, and cannot tell that one has stalled.

import { open, url } from "./api.js";
import { parse } from "./json.js";

const STALLED_MS = 40_000; // The server sends a comment every 15 s.

/** Calls `take(type, event)` for each event after `seq`, until the stream ends or breaks. */
export async function readEvents(id, seq, signal, take) {
  const stop = new AbortController();
  const abort = () => stop.abort();
  // A browser has six connections to a server for all its tabs, so a hidden tab gives its own back.
  document.addEventListener("visibilitychange", abort, { signal: stop.signal });
  let watchdog = setTimeout(abort, STALLED_MS);
  try {
    const response = await open(url(["runs", id, "events"], { after: seq }), { signal: AbortSignal.any([signal, stop.signal]) });
    if (response.status !== 200) return;
    const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
    let unfinished = "";
    let type;
    for (let chunk = await reader.read(); !chunk.done; chunk = await reader.read()) {
      clearTimeout(watchdog);
      watchdog = setTimeout(abort, STALLED_MS);
      const lines = chunk.value.split("\n");
      lines[0] = unfinished + lines[0];
      unfinished = lines.pop();
      for (const line of lines) {
        if (line.startsWith("event:")) type = line.slice("event:".length).trim();
        else if (line.startsWith("data:")) take(type, parse(line.slice("data:".length)));
      }
    }
  } finally {
    clearTimeout(watchdog);
    abort();
  }
}
