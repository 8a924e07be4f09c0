// A run's status, and why it has it.

import { h } from "../base/dom.js";
import { plain } from "../base/json.js";
import { href } from "../base/routes.js";
import { awaited, capital, clip, count } from "../base/words.js";
import { errorLine, when } from "./values.js";

export const STATUSES = ["blocked", "failed", "paused", "waiting", "running", "completed", "cancelled"];

export function hasEnded(run) {
  return ["completed", "failed", "cancelled"].includes(run.status);
}

export function isStuck(run) {
  return run.status === "blocked" || run.status === "failed";
}

/** How many runs have these statuses, in an answer of `GET /counts`. */
export function countOf(counts, statuses) {
  return counts.filter(({ status }) => statuses.includes(status)).reduce((sum, each) => sum + each.count, 0);
}

/** For each status that has runs in `counts`, a link to those that also meet `filters`. */
export function countLinks(counts, filters) {
  const link = (status, n) => n > 0 && h("a.badge", { key: status, "data-status": status, href: href(["runs"], { ...filters, status }) }, `${count(n)} ${status}`);
  return STATUSES.map((status) => link(status, countOf(counts, [status])));
}

export function badge(status, text = capital(status)) {
  return h("span.badge", { "data-status": status }, text);
}

export function runLink(id) {
  return h("a.name", { href: href(["runs", id]), title: id }, id);
}

export function workflowLink(workflow, filters) {
  return h("a.name", { href: href(["runs"], { workflow, ...filters }) }, workflow);
}

export function waitLine({ kind, name, until }) {
  const deadline = kind === "timer" || kind === "retry" ? "due" : "times out";
  return [
    `Waiting for ${awaited(kind)} `,
    name && (kind === "child" ? runLink(name) : kind === "task" ? h("a.name", { href: href(["queues"]) }, name) : h("strong.name", null, name)),
    until && h("span.muted", null, ` · ${deadline} `, when(until)),
  ];
}

export function reason(run) {
  const [wait, ...others] = run.waiting_for;
  if (isStuck(run) && run.error) return errorLine({ ...run.error, message: clip(run.error.message, 300) });
  if (wait) return [waitLine(wait), others.length > 0 && h("span.muted", null, ` · and ${others.length} more`)];
  return !hasEnded(run) && run.progress != null && h("span.muted", null, clip(plain(run.progress), 200));
}
