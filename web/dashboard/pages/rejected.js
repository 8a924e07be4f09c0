// Commands that came on a topic and were refused, with their repeats as one.

import { api } from "../base/api.js";
import { h } from "../base/dom.js";
import { instant, local } from "../base/time.js";
import { clip, count, plural } from "../base/words.js";
import { openDialog } from "../widgets/dialog.js";
import { listing } from "../widgets/listing.js";
import { empty } from "../widgets/notices.js";
import { badge } from "../widgets/status.js";
import { code, facts, when } from "../widgets/values.js";

export function rejectedPage({ signal }) {
  const list = listing({
    signal,
    label: "Rejected commands",
    kind: "rejections",
    load: api.rejected,
    key: ({ first_at, topic, user, code }) => JSON.stringify([first_at, topic, user, code]),
    nothing: () => empty("Nothing has been rejected", "A command that is published on a topic and refused appears here, with the cause."),
    columns: [
      { title: "Code", kind: "code", cell: ({ code }) => badge("failed", code) },
      { title: "Topic and payload", kind: "topic", cell: command },
      { title: "Cause", kind: "cause", cell: ({ message }) => message },
      { title: "Sender", kind: "client", cell: sender },
      { title: "When", kind: "time", cell: (entry) => [when(entry.at), entry.count > 1 && h("div", null, h("strong", null, `${count(entry.count)} times`))] },
    ],
  });
  return [h("div.heading", null, h("h1", null, "Rejected commands")), list.node];
}

function command(entry) {
  const text = entry.payload?.encoding === "text" && clip(entry.payload.beginning, 80);
  return [h("button.link", { onclick: () => show(entry) }, h("code.name", null, entry.topic)), text && h("div.muted", null, h("code", null, text))];
}

function sender({ user, client_id, other_clients }) {
  return [user && h("strong.name", null, user), client_id && h("div", null, h("bdi", null, client_id), other_clients.length > 0 && " and others")];
}

function show(entry) {
  const isRepeated = entry.count > 1;
  const known = facts({
    Topic: h("code.name", null, entry.topic),
    Cause: entry.message,
    User: entry.user,
    Client: [entry.client_id, ...entry.other_clients].filter(Boolean).join(", "),
    Times: isRepeated && `${count(entry.count)}, since ${local(instant(entry.first_at))}`,
    [isRepeated ? "Last" : "When"]: local(instant(entry.at)),
  });
  openDialog({ title: entry.code, body: h("div.details.flush", null, known, entry.payload && payloadBlock(entry.payload)) });
}

function payloadBlock({ size, encoding, beginning }) {
  const hidden = h("p.hint", null, "It is hidden, since it may hold a secret, or you may not read its topic.");
  const title = `Payload of ${plural(size, "byte")}${size > 1000 ? ", its beginning" : ""}${encoding === "base64" ? ", in base64" : ""}`;
  return h("div.block", null, h("h4", null, title), encoding === "hidden" ? hidden : size > 0 && code(beginning, "Payload"));
}
