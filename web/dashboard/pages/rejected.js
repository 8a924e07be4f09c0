// Commands that came on a topic and were refused. MQTT 3.1.1 cannot tell their sender.

import { api } from "../base/api.js";
import { h } from "../base/dom.js";
import { listing } from "../widgets/listing.js";
import { empty } from "../widgets/notices.js";
import { when } from "../widgets/values.js";

export function rejectedPage({ signal }) {
  const list = listing({
    signal,
    label: "Rejected commands",
    kind: "rejections",
    load: api.rejected,
    key: ({ n }) => n,
    nothing: () => empty("Nothing has been rejected", "A command that is published on a topic and refused appears here, with the cause."),
    columns: [
      { title: "Code", kind: "code", cell: ({ code }) => h("span.badge", { "data-status": "failed" }, code) },
      { title: "Topic", kind: "topic", cell: ({ topic }) => h("code.name", null, topic) },
      { title: "Cause", kind: "cause", cell: ({ message }) => message },
      { title: "Client", kind: "client", cell: ({ client_id }) => client_id },
      { title: "When", kind: "time", cell: ({ at }) => when(at) },
    ],
  });
  return [h("div.heading", null, h("h1", null, "Rejected commands")), list.node];
}
