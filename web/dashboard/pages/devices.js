// The topics that triggers with `held_for` and `silent_for` watch.

import { api } from "../base/api.js";
import { h } from "../base/dom.js";
import { href } from "../base/routes.js";
import { capital } from "../base/words.js";
import { openDialog } from "../widgets/dialog.js";
import { listing } from "../widgets/listing.js";
import { empty, toast } from "../widgets/notices.js";
import { badge, workflowLink } from "../widgets/status.js";
import { facts, when } from "../widgets/values.js";

const TONES = { fired: "failed", overdue: "blocked", holding: "waiting", reporting: "completed" }; // By state: the status whose colour it has.

export function devicesPage({ query, signal }) {
  const options = Object.keys(TONES).map((name) => h("option", { value: name, selected: name === query.state }, capital(name)));
  const state = h("select", { "aria-label": "State" }, h("option", { value: "" }, "Any state"), options);
  const topic = h("input", { type: "search", "aria-label": "Whole topic", placeholder: "Whole topic", value: query.topic });
  const filter = () => ({ state: state.value, topic: topic.value });
  const list = listing({
    signal,
    label: "Watched topics",
    kind: "watches",
    header: [h("h2.push", null, "Watched topics"), state, topic],
    address: () => href(["devices"], filter()),
    load: (page) => api.watches({ ...filter(), ...page }),
    key: (watch) => `${watch.workflow}/${watch.kind}/${watch.topic}`,
    nothing: () => empty(state.value || topic.value ? "No topic matches" : "No topic is watched", "A topic appears here once a trigger with held_for or silent_for has heard it."),
    columns: [
      { title: "State", kind: "status", cell: (watch) => badge(TONES[watch.state], capital(watch.state)) },
      { title: "Topic", kind: "id", cell: (watch) => h("button.link", { onclick: () => show(watch, list.restart) }, h("code.name", null, watch.topic)) },
      { title: "Trigger", kind: "wide", cell: ({ workflow, kind }) => [h("bdi", null, workflow), kind && h("span.muted", null, ` · ${kind}`)] },
      { title: "Since", kind: "time", cell: (watch) => when(watch.changed_at) },
    ],
  });

  return [h("div.heading", null, h("h1", null, "Devices")), list.node];
}

async function show({ topic, workflow, kind, state, changed_at }, done) {
  const isDenied = (await api.denied({ topic }).catch(() => [])).includes("forget");
  const advice = isDenied ? "The ACL does not let you forget this topic." : "Forget the topic of a device that is gone for good. No trigger then watches it until it is heard again.";
  const known = facts({ Workflow: workflowLink(workflow), Trigger: kind, State: capital(state), Since: when(changed_at) });
  async function forget() {
    await api.forget(topic);
    toast("Topic forgotten.");
    done();
  }
  openDialog({ title: topic, action: "Forget topic", danger: true, body: [h("div.details.flush", null, known), h("p.hint", null, advice)], submit: !isDenied && forget });
}
