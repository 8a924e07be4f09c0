// The bulk commands that are under way, and those whose end has not been dismissed.

import { api } from "../base/api.js";
import { h, patch } from "../base/dom.js";
import { POLL_MS, repeat } from "../base/polling.js";
import { instant, local } from "../base/time.js";
import { capital, count, plural } from "../base/words.js";
import { toast } from "../widgets/notices.js";
import { runLink } from "../widgets/status.js";

const DRAW_MS = 300;
const TONES = { running: "running", completed: "completed", stopped: "cancelled" };

// By id, as `GET /bulk/{id}` gives them. One that this tab carries out itself has `stop()`. They outlast a visit to a refused run.
const followed = new Map();

export function forgetBulkCommands() {
  for (const bulk of followed.values()) bulk.stop?.();
  followed.clear();
}

/** `ended()` is called when one has ended. */
export function bulkProgress(signal, ended) {
  const node = h("div.stack", { tabindex: -1 });
  let running = [];

  const reload = repeat(signal, POLL_MS, async () => {
    for (const bulk of await api.bulks().catch(() => [])) if (bulk.status === "running" || followed.has(bulk.id)) followed.set(bulk.id, bulk);
    render();
  });
  repeat(signal, DRAW_MS, () => {
    if (running.some(({ stop }) => !stop)) reload();
    if (running.length) render();
  });

  function render() {
    if (running.some(({ id }) => followed.get(id)?.status !== "running")) ended();
    running = [...followed.values()].filter(({ status }) => status === "running");
    patch(node, [...followed.values()].map(card));
  }

  function follow(bulk) {
    followed.set(bulk.id, bulk);
    running.push(bulk);
    render();
    node.scrollIntoView({ block: "nearest" });
  }

  function card(bulk) {
    const { id, command, user, status, total, done, refused, skipped } = bulk;
    const title = `${capital(command.replace("/", " "))}: ${plural(total, "run")}`;
    const left = total - done - refused - skipped;
    const parts = [`${count(done)} done`, refused && `${count(refused)} refused`, skipped && `${count(skipped)} no longer matched`, status === "stopped" && `${count(left)} left alone`];
    const stop = () => (bulk.stop ? bulk.stop() : api.stopBulk(id).then(reload, (problem) => toast(problem.message)));
    const dismiss = () => followed.delete(id) && render();
    return h(
      "section.callout.bulk",
      { key: id, "data-status": refused ? "blocked" : TONES[status], "aria-label": title },
      h(
        "div.wait-line",
        null,
        h("span.push", null, h("strong.name", null, title), h("span.muted", null, user && [" · by ", h("bdi", null, user)])),
        status === "running" ? h("button.small", { key: "stop", onclick: stop }, "Stop") : h("button.small", { key: "dismiss", onclick: dismiss }, "Dismiss"),
      ),
      bulk.filters && h("p.hint", { key: "filters" }, conditionsOf(bulk.filters)),
      status === "running" && h("progress", { max: total, value: total - left, "aria-label": title }),
      h("p", { role: "status", "aria-busy": String(status === "running") }, `${capital(status)}: ${parts.filter(Boolean).join(", ")}`),
      refused > 0 && refusalsOf(bulk),
    );
  }

  render();
  return { node, follow };
}

function conditionsOf({ status, until, ...others }) {
  const isExact = until?.endsWith("Z") && instant(until);
  const shown = Object.entries({ ...others, status: status?.split(","), until: isExact ? local(instant(until)) : until }).filter(([, value]) => value);
  return shown.map(([name, value], n) => [n > 0 && " · ", `${name} `, h("bdi", null, [value].flat().join(", "))]);
}

function refusalsOf({ refused, refusals }) {
  const lines = refusals.map(({ id, message }) => h("li", { key: id }, runLink(id), `: ${message}`));
  const summary = refused > refusals.length ? `The first ${refusals.length} refusals` : "Refusals";
  return h("details", null, h("summary", null, summary), h("ul.lines", null, lines));
}
