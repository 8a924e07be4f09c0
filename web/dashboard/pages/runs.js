// The runs: how many have each status, those that are stuck, and those that match the filters, page by page.

import { api } from "../base/api.js";
import { h, patch } from "../base/dom.js";
import { filtersOf, forServer, inUse, statusesOf } from "../base/filters.js";
import { POLL_MS, repeat } from "../base/polling.js";
import { href, replaceRoute } from "../base/routes.js";
import { instant } from "../base/time.js";
import { capital, count } from "../base/words.js";
import { askToStart } from "../forms/commands.js";
import { commandButton, NOT_ALLOWED, watchDenied } from "../widgets/commands.js";
import { grid } from "../widgets/grid.js";
import { listing } from "../widgets/listing.js";
import { empty } from "../widgets/notices.js";
import { countOf, runLink, STATUSES } from "../widgets/status.js";
import { bulkBar } from "./bulk-bar.js";
import { bulkProgress } from "./bulk-progress.js";
import { runSearch } from "./run-search.js";
import { runTable } from "./run-table.js";

const STUCK_ROWS = 3; // Of each status.
const PAUSE_PER_COUNT = 4; // Counting many runs takes the server a while, so a slow count is repeated less often.

export function runsPage({ search, signal }) {
  const filters = filtersOf(search);
  const table = runTable(filters);
  let counts = null; // Of the runs that match but for their status and result. It stays null for a login that may not count.
  let definitions = null;
  let stuck = [];
  let version = 0; // It grows when the filters or the runs have changed, so that an older answer is dropped.
  let countAgainAt = 0;
  const seenWorkflows = new Set();

  const workflows = h("select", { "aria-label": "Workflow", onchange: () => setFilters({ workflow: workflows.value }) });
  const tiles = h("div.tiles", { role: "group", "aria-label": "Status" });
  const attention = h("div.stack", { tabindex: -1 });
  const title = h("h2.push");
  const commands = h("div.actions");
  const denied = watchDenied(signal, api.denied, render);
  const progress = bulkProgress(signal, refresh);
  const bar = bulkBar({ filters, total, definitions: () => definitions ?? [], begun: progress.follow, changed: () => list.redraw() });
  const list = listing({
    ...table,
    columns: [bar.column, ...table.columns],
    signal,
    label: "Runs",
    header: [title, bar.node],
    load: (page) => api.runs({ ...forServer(filters), order: filters.parent ? "oldest" : null, results: true, ...page }),
    onshow: bar.show,
    nothing,
  });

  const recount = repeat(signal, POLL_MS, async () => {
    const [asked, began] = [version, performance.now()];
    if (began < countAgainAt) return;
    const counted = await api.counts({ ...forServer(filters), status: null, result: null }).catch((problem) => (problem.passing ? counts : null));
    if (asked !== version) return;
    countAgainAt = began + PAUSE_PER_COUNT * (performance.now() - began);
    counts = counted;
    for (const { workflow } of counts ?? []) seenWorkflows.add(workflow);
    render();
  });

  const findStuck = repeat(signal, POLL_MS, async () => {
    const asked = version;
    const latest = (status) => (isOverview() ? api.runs({ workflow: filters.workflow, status, order: "changed", limit: STUCK_ROWS }) : { items: [] });
    const [loaded, ...pages] = await Promise.allSettled([definitions ?? api.workflows(), latest("blocked"), latest("failed")]);
    definitions = loaded.value ?? null;
    if (asked === version && pages.every(({ value }) => value)) stuck = pages.flatMap(({ value }) => value.items);
    stuck.sort((a, b) => instant(b.updated_at) - instant(a.updated_at));
    render();
  });

  function isOverview() {
    return inUse(filters).every((name) => name === "workflow");
  }

  function refresh() {
    version++;
    countAgainAt = 0;
    recount();
    findStuck();
    list.refresh();
  }

  function setFilters(change) {
    Object.assign(filters, change);
    if (!("status" in change || "result" in change)) counts = null;
    replaceRoute(href(["runs"], filters));
    bar.clear();
    list.restart();
    refresh();
    render();
  }

  /** How many match the filters in these statuses, or null if that is unknown. */
  function total(statuses) {
    return counts && countOf(counts, statuses);
  }

  function tile(status) {
    const pressed = status ? statusesOf(filters).includes(status) : !filters.status;
    const n = total(status ? [status] : STATUSES);
    return h(
      "button.tile",
      { "data-status": status, class: n > 0 && "some", "aria-pressed": String(pressed), onclick: () => setFilters({ status: status ?? "" }) },
      h("span", null, capital(status ?? "all")),
      h("strong", null, n === null ? "–" : count(n)),
    );
  }

  function render() {
    const declared = (definitions ?? []).map(({ name }) => name);
    const names = new Set([...declared, ...seenWorkflows, filters.workflow].filter(Boolean));
    patch(workflows, h("option", { value: "" }, "All workflows"), [...names].sort().map((name) => h("option", { key: name, value: name }, name)));
    if (workflows.value !== filters.workflow) workflows.value = filters.workflow;
    const why = declared.length ? declared.every((name) => denied.has(`start/${name}`)) && NOT_ALLOWED : "There is no workflow that you may start.";
    patch(commands, definitions && commandButton("Start a run", { class: "primary", why, onclick: () => askToStart(definitions, denied, filters.workflow) }));
    patch(tiles, [null, ...STATUSES].map(tile));
    const which = capital(statusesOf(filters).join(" and ") || (isOverview() ? "all" : "matching"));
    patch(title, filters.parent.trim() ? [`${which} children of `, runLink(filters.parent.trim()), ", oldest first"] : `${which} runs, newest first`);
    patch(attention, isOverview() && stuck.length > 0 && needsAttention());
    bar.render();
  }

  function needsAttention() {
    const more = (status) => total([status]) > STUCK_ROWS && h("button.link", { key: status, onclick: () => setFilters({ status }) }, `All ${count(total([status]))} ${status}`);
    const header = h("header", null, h("h2.push", null, "Needs attention"), more("blocked"), more("failed"));
    return h("section.card.attention", null, header, grid({ ...table, label: "Needs attention", items: stuck }));
  }

  function nothing(hasMore) {
    if (hasMore) return empty("None on this page", "Results are searched a stretch at a time. Choose Next to search on, or narrow the other filters.");
    if (inUse(filters).length) return empty("No runs match", "Runs appear here as soon as they match the filters.");
    return empty("No runs yet", "Start one with the button above, or publish its input to ", h("code", null, "workflows/<name>/start"), ".");
  }

  render();
  const heading = h("div.heading", null, h("h1.push", null, "Runs"), h("div.actions", null, workflows, commands));
  return [heading, runSearch(filters, setFilters), tiles, progress.node, attention, list.node];
}
