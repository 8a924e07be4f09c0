// The application's tables, to read.

import { api } from "../base/api.js";
import { h, patch } from "../base/dom.js";
import { plain, pretty } from "../base/json.js";
import { repeat } from "../base/polling.js";
import { href } from "../base/routes.js";
import { clip } from "../base/words.js";
import { openDialog } from "../widgets/dialog.js";
import { listing, POLL_MS } from "../widgets/listing.js";
import { empty, failure, loading } from "../widgets/notices.js";
import { code } from "../widgets/values.js";

const SHOWN_FIELDS = 6;

export function tablesPage({ name, signal }) {
  const names = h("nav.tabs", { "aria-label": "Tables" });
  const content = h("div", null, name ? records(name, signal) : loading());
  repeat(signal, POLL_MS, async () => {
    try {
      const tables = await api.tables();
      if (!name && tables.length) content.replaceChildren(records((name = tables[0]), signal));
      if (!name) patch(content, h("div.card", null, empty("No tables", "A table appears here once something writes to it, if you may read it.")));
      patch(names, tables.map((table) => h("a.name", { key: table, href: href(["tables", table]), "aria-current": table === name && "page" }, table)));
    } catch (problem) {
      if (!name) patch(content, h("div.card", null, failure(problem)));
    }
  });
  return [h("div.heading", null, h("h1", null, "Tables")), names, content];
}

function records(table, signal) {
  const prefix = h("input", { type: "search", "aria-label": "Id begins with", placeholder: "Id begins with", oninput: () => list.restart() });
  const list = listing({
    signal,
    label: table,
    kind: "records",
    header: [h("h2.name.push", null, table), prefix],
    load: (page) => api.records(table, { prefix: prefix.value, ...page }),
    key: ({ id }) => plain(id),
    nothing: () => empty("No records", prefix.value ? "No id begins like that." : "This table is empty."),
    columns: [
      { title: "Id", kind: "id", cell: (record) => h("button.link.name", { onclick: () => showRecord(record) }, plain(record.id)) },
      { title: "Fields", kind: "members", cell: preview },
    ],
  });
  return list.node;
}

function preview({ id, ...fields }) {
  return Object.entries(fields)
    .slice(0, SHOWN_FIELDS)
    .map(([name, value]) => h("span.member", null, h("span.muted", null, name), " ", clip(plain(value), 80)));
}

function showRecord(record) {
  openDialog({ title: plain(record.id), body: code(pretty(record), "Record") });
}
