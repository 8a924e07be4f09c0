// The queues of tasks, with their remote workers and their load.

import { api } from "../base/api.js";
import { h } from "../base/dom.js";
import { count } from "../base/words.js";
import { grid } from "../widgets/grid.js";
import { keepShowing } from "../widgets/listing.js";
import { empty, loading } from "../widgets/notices.js";
import { when } from "../widgets/values.js";

const TABLE = {
  label: "Task queues",
  kind: "limits",
  key: ({ name }) => name,
  columns: [
    { title: "Queue", kind: "id", cell: ({ name }) => h("span.name", null, name) },
    { title: "Workers", kind: "wide", cell: ({ workers }) => (workers.length ? workers.map(worker) : h("span.badge", { "data-status": "blocked" }, "No worker")) },
    { title: "Running", kind: "amount", cell: ({ running }) => `${count(running)} running` },
    { title: "Waiting", kind: "amount", cell: ({ waiting }) => waiting > 0 && h("span.badge", { "data-status": "waiting" }, `${count(waiting)} waiting`) },
  ],
};

export function taskQueues(signal) {
  const body = h("div", null, loading());
  keepShowing(signal, body, async () => {
    const items = await api.queues();
    return items.length ? grid({ ...TABLE, items }) : empty("No task queue is in use", "A queue appears here while it has tasks or remote workers.");
  });
  return h("section.card", null, h("header", null, h("h2", null, "Tasks and workers")), body);
}

function worker({ name, slots, running, since }) {
  const load = slots ? `${count(running)} of ${count(slots)} busy` : `stopping, ${count(running)} busy`;
  const meter = slots > 0 && h("progress", { max: slots, value: running, "aria-hidden": "true" });
  return h("div.worker", { key: name }, h("span.name", null, name), meter, h("span.muted", null, `${load} · joined `, when(since)));
}
