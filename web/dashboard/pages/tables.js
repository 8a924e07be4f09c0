// The application's tables, to read and to correct.

import { api } from "../base/api.js";
import { h, patch } from "../base/dom.js";
import { plain } from "../base/json.js";
import { POLL_MS, repeat } from "../base/polling.js";
import { href } from "../base/routes.js";
import { clip } from "../base/words.js";
import { openRecord } from "../forms/record.js";
import { listing } from "../widgets/listing.js";
import { empty, failure, loading } from "../widgets/notices.js";

const SHOWN_FIELDS = 6;

export function tablesPage({ name, query, signal }) {
  const names = h("nav.tabs", { "aria-label": "Tables" });
  const content = h("div", null, name ? records(name, query, signal) : loading());
  repeat(signal, POLL_MS, async () => {
    try {
      const tables = await api.tables();
      if (!name && tables.length) content.replaceChildren(records((name = tables[0]), query, signal));
      if (!name) patch(content, h("div.card", null, nothing((await api.denied()).includes("tables"))));
      patch(names, tables.map((table) => h("a.name", { key: table, href: href(["tables", table]), "aria-current": table === name && "page" }, table)));
    } catch (problem) {
      if (!name) patch(content, h("div.card", null, failure(problem)));
    }
  });
  return [h("div.heading", null, h("h1", null, "Tables")), names, content];
}

function nothing(mayBeHidden) {
  if (mayBeHidden) return empty("No table that you may read", "The ACL hides tables from you. A rule to read ", h("code", null, "$mqttflow/tables/#"), " shows them all.");
  return empty("No tables", "A table appears here once something writes to it.");
}

function records(table, query, signal) {
  const prefix = h("input", { type: "search", "aria-label": "Id begins with", placeholder: "Id begins with", value: query.prefix });
  const list = listing({
    signal,
    label: table,
    kind: "records",
    header: [h("h2.name.push", null, table), prefix],
    address: () => href(["tables", table], { prefix: prefix.value }),
    load: (page) => api.records(table, { prefix: prefix.value, ...page }),
    key: ({ id }) => plain(id),
    nothing: () => empty("No records", prefix.value ? "No id begins like that." : "This table is empty."),
    columns: [
      { title: "Id", kind: "id", cell: (record) => h("button.link.name", { onclick: () => openRecord(table, record, list.refresh) }, plain(record.id)) },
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
