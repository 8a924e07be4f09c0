// Views that keep themselves up to date: a paged list, or any elements.

import { h, patch } from "../base/dom.js";
import { POLL_MS, repeat } from "../base/polling.js";
import { recall, remember, replaceRoute } from "../base/routes.js";
import { grid } from "./grid.js";
import { failure, loading } from "./notices.js";

const PAGE_ROWS = 50;
const AIMING_MS = 1000;

/** Keeps `node` showing the elements that `load()` gives. They stay through a passing problem. Returns a function that loads again at once. */
export function keepShowing(signal, node, load) {
  let loaded = false;
  return repeat(signal, POLL_MS, async () => {
    try {
      patch(node, await load());
      loaded = true;
    } catch (problem) {
      if (!(loaded && problem.passing)) patch(node, failure(problem));
    }
  });
}

/**
 * `load(query)` gives `{ items, cursor }`, and `nothing(hasMore)` the empty state. `onshow(items)` comes before they are drawn.
 * With `address()`, the fields in `header` are filters: a change starts the list anew, at that address. The rest is for `grid`.
 */
export function listing({ signal, load, nothing, header, address, onshow, ...table }) {
  let trail = recall("trail") ?? [null]; // The cursors of this page and those before it.
  let chosen = recall("chosen"); // The key of the row that was opened, until it has the focus again.
  let shown = null;
  let last = null; // The page that is drawn.
  let pointedAt = -Infinity;
  const body = h("div", { tabindex: -1, onclick: rememberRow, onpointermove: () => (pointedAt = performance.now()) }, loading());
  const footer = h("footer");

  const refresh = repeat(signal, POLL_MS, async () => {
    const asked = trail;
    try {
      const page = await load({ cursor: trail.at(-1), limit: PAGE_ROWS });
      const aiming = shown && performance.now() - pointedAt < AIMING_MS; // Rows must not slide from under a click.
      if (asked === trail && !aiming) show(page);
    } catch (problem) {
      if (asked === trail && !(shown && problem.passing)) {
        last = null;
        patch(body, failure(problem));
      }
    }
  });

  function show(page) {
    const { items, cursor } = (last = page);
    const gone = focusedAndGone(items);
    shown = gone ? [...items, gone] : items;
    onshow?.(shown);
    patch(body, shown.length ? grid({ ...table, items: shown, gone }) : nothing(cursor !== null));
    const row = body.querySelectorAll("tbody tr")[shown.findIndex((item) => table.key(item) === chosen)];
    row?.querySelector("a, button")?.focus();
    chosen = undefined;
    const turner = (label, possible, to) =>
      h("button.small", { "aria-disabled": String(!possible), onclick: () => possible && shown && turnTo(to) }, label);
    patch(
      footer,
      (cursor !== null || trail.length > 1) && [
        h("span.muted.push", null, `Page ${trail.length}`),
        turner("Previous", trail.length > 1, trail.slice(0, -1)),
        turner("Next", cursor !== null, [...trail, cursor]),
      ],
    );
  }

  function rememberRow({ target }) {
    const item = shown?.[target.closest("tbody tr")?.sectionRowIndex];
    if (item && target.closest("a")) remember("chosen", table.key(item));
  }

  /** The row that has the focus stays, dimmed, when it is no longer on the page. */
  function focusedAndGone(items) {
    const row = body.contains(document.activeElement) && document.activeElement.closest("tbody tr");
    const focused = row && shown?.[row.sectionRowIndex];
    return focused && !items.some((item) => table.key(item) === table.key(focused)) ? focused : null;
  }

  function turnTo(cursors) {
    remember("trail", (trail = cursors));
    shown = last = null;
    refresh();
    if (body.getBoundingClientRect().top < 0) body.parentElement.scrollIntoView();
  }

  function refilter() {
    replaceRoute(address());
    turnTo([null]);
  }

  const node = h("section.card", null, header && h("header", { oninput: address && refilter }, header), body, footer);
  return { node, refresh, redraw: () => last && show(last), restart: () => turnTo([null]) };
}
