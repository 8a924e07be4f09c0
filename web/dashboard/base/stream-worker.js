// Reads the events of all open run pages from one `GET /events`, and asks anew whenever a page comes or goes.
// EventSource cannot tell that a stream has stalled.
//
// A page sends `{ reader, id, seq }` to join and `{ reader }` to leave. It gets `{ reader, type, text }`, until `type` is "end".

const STALLED_MS = 40_000; // The server sends a comment every 15 s.

const members = new Set();
let reading;

function serve(port) {
  port.onmessage = ({ data }) => {
    const known = [...members].find((member) => member.port === port && member.reader === data.reader);
    if (known) members.delete(known);
    else if ("id" in data) members.add({ ...data, port });
    else return;
    restart();
  };
}

async function restart() {
  reading?.abort();
  if (!members.size) return;
  const own = (reading = new AbortController());
  const asked = [...members];
  // A page learns why a stream broke, or was refused, when it asks for its run's state again.
  await read(asked, own).catch(() => {});
  if (own === reading) for (const member of asked) pass(member, "end");
}

async function read(asked, controller) {
  const { signal } = controller;
  const watch = () => setTimeout(() => controller.abort(), STALLED_MS);
  let watchdog = watch();
  const runs = asked.map(({ id, seq }) => `${id}/${seq}`).join("/");
  const address = new URL(`../../events?${new URLSearchParams({ runs })}`, location.origin + location.pathname);
  const response = await fetch(address, { cache: "no-store", headers: { "X-Requested-With": "fetch" }, signal });
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let unfinished = "";
  let type;
  for (let chunk = await reader.read(); !chunk.done && !signal.aborted; chunk = await reader.read()) {
    clearTimeout(watchdog);
    watchdog = watch();
    const lines = chunk.value.split("\n");
    lines[0] = unfinished + lines[0];
    unfinished = lines.pop();
    for (const line of lines) {
      if (line.startsWith("event:")) type = line.slice("event:".length).trim();
      else if (line.startsWith("data:")) take(asked, type, line.slice("data:".length));
    }
  }
}

/** The page parses the text again, since a number that keeps all its digits cannot be posted. */
function take(asked, type, text) {
  const { index, event } = JSON.parse(text);
  asked[index].seq = event?.seq ?? asked[index].seq;
  pass(asked[index], type, text);
}

function pass(member, type, text) {
  if (members.has(member)) member.port.postMessage({ reader: member.reader, type, text });
  if (type === "end") members.delete(member);
}

if ("onconnect" in self) self.onconnect = ({ ports: [port] }) => serve(port);
else serve(self);
