// What runs queue for: workers, and the limits and throttles that are in use.

import { api } from "../base/api.js";
import { h } from "../base/dom.js";
import { toNumber } from "../base/json.js";
import { href } from "../base/routes.js";
import { duration } from "../base/time.js";
import { count } from "../base/words.js";
import { grid } from "../widgets/grid.js";
import { keepShowing, listing } from "../widgets/listing.js";
import { empty, loading } from "../widgets/notices.js";
import { badge, workflowLink } from "../widgets/status.js";
import { when } from "../widgets/values.js";

const TABLE = { kind: "limits", key: ({ name }) => name };

export function queuesPage({ query, signal }) {
  return [h("div.heading", null, h("h1", null, "Queues")), taskQueues(signal), limits(query, signal)];
}

function taskQueues(signal) {
  const columns = [
    { title: "Queue", kind: "id", cell: ({ name }) => h("span.name", null, name) },
    { title: "Workers", kind: "wide", cell: ({ workers }) => (workers.length ? workers.map(worker) : badge("blocked", "No worker")) },
    { title: "Running", kind: "amount", cell: ({ running }) => `${count(running)} running` },
    { title: "Waiting", kind: "amount", cell: backlog },
  ];
  const body = h("div", null, loading());
  keepShowing(signal, body, async () => {
    const items = await api.queues();
    if (!items.length) return empty("No task queue is in use", "A queue appears here while it has tasks or remote workers.");
    return grid({ ...TABLE, label: "Task queues", columns, items });
  });
  return h("section.card", null, h("header", null, h("h2", null, "Tasks and workers")), body);
}

function worker({ name, slots, running, since }) {
  const load = slots ? `${count(running)} of ${count(slots)} busy` : `stopping, ${count(running)} busy`;
  const meter = slots > 0 && h("progress", { max: slots, value: running, "aria-hidden": "true" });
  return h("div.worker", { key: name }, h("span.name", null, name), meter, h("span.muted", null, `${load} · joined `, when(since)));
}

function backlog({ waiting }) {
  return waiting > 0 && badge("waiting", `${count(waiting)} waiting`);
}

function limits(query, signal) {
  const queued = h("input", { type: "checkbox", checked: Boolean(query.queued) });
  return listing({
    ...TABLE,
    signal,
    label: "Limits",
    header: [h("h2.push", null, "Limits and throttles"), h("label.check.muted", null, queued, "Only with a queue")],
    address: () => href(["queues"], { queued: queued.checked ? 1 : null }),
    load: (page) => api.limits({ min_waiting: queued.checked ? 1 : null, ...page }),
    nothing: () => empty(queued.checked ? "Nothing is queued" : "No limit is in use", "A workflow's Limit, or a throttle, appears here while runs use it."),
    columns: [
      { title: "Limit", kind: "id", cell: subject },
      { title: "Allows", kind: "wide", cell: allowance },
      { title: "Running", kind: "amount", cell: ({ concurrency, running }) => concurrency !== null && `${count(running)} running` },
      { title: "Queue", kind: "amount", cell: backlog },
    ],
  }).node;
}

/** The server's name is "limit <workflow> <per>" or "throttle <period> <name>". */
function subject({ name, workflow }) {
  if (workflow === null) return [h("span.muted", null, "Throttle "), h("span.name", null, name.replace(/^throttle \d+ /, ""))];
  const per = name.slice(`limit ${workflow} `.length);
  return [workflowLink(workflow, { status: "waiting" }), per && [h("span.muted", null, " for "), h("span.name", null, per)]];
}

function allowance({ concurrency, rate }) {
  const parts = [concurrency !== null && `${count(concurrency)} at once`, rate && `${count(rate.count)} in ${duration(toNumber(rate.seconds) * 1000)}`];
  return parts.filter(Boolean).join(" · ");
}
