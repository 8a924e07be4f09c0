// Application values, errors and labelled facts.

import { h } from "../base/dom.js";
import { pretty } from "../base/json.js";
import { instant, local, relative } from "../base/time.js";
import { count } from "../base/words.js";

const SHOWN_CHARACTERS = 50_000;

export function code(text, label) {
  const hidden = text.length - SHOWN_CHARACTERS;
  return [
    h("pre", { tabindex: 0, role: "group", "aria-label": label }, text.slice(0, SHOWN_CHARACTERS)),
    hidden > 0 && h("p.hint", null, `${count(hidden)} more characters are not shown.`),
  ];
}

export function valueBlock(label, value) {
  return h("div.block", { key: label }, h("h4", null, label), code(pretty(value), label));
}

export function largeValueBlock(label, size, url) {
  const link = h("a", { href: url, target: "_blank" }, `Open all ${count(size)} bytes`);
  return h("div.block", { key: label }, h("h4", null, label), link);
}

export function errorLine(error) {
  return [h("strong", null, error.type), error.message && `: ${error.message}`];
}

export function errorBlock(error, { label, open } = {}) {
  return h(
    "div.block",
    null,
    label && h("h4", null, label),
    h("p.error-text", null, errorLine(error)),
    error.traceback && h("details", { open }, h("summary", null, "Traceback"), code(error.traceback, "Traceback")),
  );
}

/** Leaves out the facts that have no value. */
export function facts(values) {
  const known = Object.entries(values).filter(([, value]) => value || value === 0);
  return h("dl.facts", null, known.map(([name, value]) => h("div", { key: name }, h("dt", null, name), h("dd", null, value))));
}

export function when(text) {
  return h("time", { datetime: text, title: local(instant(text)) }, relative(instant(text)));
}
