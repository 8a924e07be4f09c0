// What a run's page links to: its children, and the histories that its reruns have replaced.

import { api } from "../base/api.js";
import { h } from "../base/dom.js";
import { POLL_MS, repeat } from "../base/polling.js";
import { href } from "../base/routes.js";
import { instant, local } from "../base/time.js";
import { sender } from "../base/words.js";
import { countLinks } from "../widgets/status.js";

/** `shown` is the number of the earlier history that the page shows, if it shows one. */
export function runRelatives(history, id, shown, signal, changed) {
  let counts = [];
  let histories = [];
  let known = {};

  const refresh = repeat(signal, POLL_MS, async () => {
    const { state } = history;
    if (!state) return;
    const isFirst = !known.seq;
    const mayHaveChanged = isFirst || state.seq !== known.seq || counts.some(({ status }) => status !== "completed" && status !== "cancelled");
    const [counted, listed] = await Promise.allSettled([
      mayHaveChanged && !shown ? api.counts({ parent: state.id }) : counts,
      (shown || state.attempt > 1) && state.attempt !== known.attempt ? api.histories(state.address) : histories,
    ]);
    if (![counted, listed].some(({ reason }) => reason?.passing)) known = state;
    [counts, histories] = [counted.value ?? counts, listed.value ?? histories];
    changed();
  });

  function children() {
    const parent = history.state.id;
    return counts.length > 0 && h("span.chips", null, countLinks(counts, { parent }), h("a.name", { href: href(["runs"], { parent }) }, "List all"));
  }

  function tabs() {
    const tab = (label, n, title) => h("a", { key: label, href: href(["runs", id], { history: n }), title, "aria-current": String(n) === String(shown) && "page" }, label);
    const earlier = histories.toReversed().map(({ history: n, at, caller, reason }) => tab(`Before rerun ${n}`, n, [`${local(instant(at))} ${sender(caller)}`, reason].filter(Boolean).join(": ")));
    return (shown || histories.length > 0) && h("nav.tabs", { key: "histories", "aria-label": "Histories" }, tab("Now"), earlier);
  }

  return { children, tabs, update: () => history.state && history.state.attempt !== known.attempt && refresh() };
}
