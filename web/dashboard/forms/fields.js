// Form fields for a JSON Schema. A field is `{ node, read(), locate(path) }`. `read` gives undefined if it is left out,
// and `locate` the element of a part. The server validates; a field checks only that what was typed is understood as meant.

import { h, uniqueId } from "../base/dom.js";
import { isObject, plain } from "../base/json.js";
import { clip } from "../base/words.js";
import { controlFor } from "./controls.js";
import { isGroup, isList, resolve, typeName } from "./schema.js";

const MAX_DEPTH = 12; // A schema may require itself.
const LIMITS = { minimum: "at least", maximum: "at most", exclusiveMinimum: "over", exclusiveMaximum: "under" };

/** `place` is `{ root, label, required, depth }`, and `value` is what the field begins with. */
export function field(declared, place, value) {
  const schema = resolve(declared, place.root);
  const nested = place.depth < MAX_DEPTH && (isGroup(schema) ? group : isList(schema) ? list : null);
  const required = place.required && !schema.nullable;
  const made = nested ? section(nested, schema, place, required, value) : single(schema, place, required, value);
  return place.required && schema.nullable ? { ...made, read: () => made.read() ?? null } : made;
}

export function labelled(label, control, { note, hint } = {}) {
  control.id = uniqueId();
  const help = hint && h("p.hint", { id: uniqueId() }, hint);
  if (help) control.setAttribute("aria-describedby", help.id);
  return h("div.field", null, h("div.label", null, h("label", { for: control.id }, label), note && h("span", null, note)), control, help);
}

function single(schema, place, required, value) {
  const { control, read } = controlFor(schema)(schema, required, value ?? undefined, place.label);
  const limits = Object.keys(LIMITS).filter((name) => name in schema).map((name) => `${LIMITS[name]} ${plain(schema[name])}`);
  const note = [typeName(schema), ...limits, !required && "optional"].filter(Boolean).join(" · ");
  const node = labelled(place.label, control, { note, hint: schema.description });
  return { node, read, locate: () => node };
}

/** An object or a list. An optional one is built only once it is ticked, so a recursive schema ends. */
function section(build, schema, place, required, value) {
  if (required && place.depth === 0) return build(schema, place, value);
  const content = h("div");
  const tick = !required && h("input", { type: "checkbox", checked: value != null, onchange: refill });
  const fallback = tick && h("p.hint", { id: uniqueId() }, place.required ? "Not set." : leftOut(schema));
  if (tick) tick.setAttribute("aria-describedby", fallback.id);
  let inner;
  function refill() {
    const wanted = required || tick.checked;
    if (wanted) inner ??= build(schema, place, value ?? schema.default);
    if (tick) fallback.hidden = wanted;
    content.replaceChildren(...(wanted ? [inner.node] : []));
  }
  refill();
  const legend = h("legend", null, tick ? h("label.check", null, tick, place.label) : place.label);
  const node = h("fieldset", null, legend, fallback, content);
  return { node, read: () => (content.firstChild ? inner.read() : undefined), locate: (path) => (content.firstChild && inner.locate(path)) || node };
}

function leftOut(schema) {
  if (!("default" in schema)) return "Left out.";
  return schema.default === null ? "Not set." : `Default: ${clip(plain(schema.default), 300)}`;
}

function group(schema, { root, depth }, value) {
  const members = Object.entries(schema.properties).map(([name, member]) => {
    const place = { root, label: name, required: Boolean(schema.required?.includes(name)), depth: depth + 1 };
    return [name, field(member, place, isObject(value) && Object.hasOwn(value, name) ? value[name] : undefined)];
  });
  return {
    node: h("div.fields", null, members.map(([, member]) => member.node)),
    read: () => Object.fromEntries(members.map(([name, member]) => [name, member.read()])),
    locate: ([first, ...rest]) => members.find(([name]) => name === first)?.[1].locate(rest),
  };
}

function list(schema, { root, label, depth }, value) {
  const items = new Set();
  const adder = h("button.small", { type: "button", onclick: () => add().querySelector("input, select, textarea, button").focus() }, `Add to ${label}`);
  const node = h("div.fields", null, adder);
  function add(initial) {
    const item = field(schema.items, { root, label: `${label} item`, required: true, depth: depth + 1 }, initial);
    const row = h("div.item", null, item.node, h("button.small", { type: "button", onclick: remove }, "Remove"));
    function remove() {
      items.delete(item);
      row.remove();
      adder.focus();
    }
    items.add(item);
    adder.before(row);
    return row;
  }
  if (Array.isArray(value)) value.forEach((each) => add(each));
  return { node, read: () => [...items].map((item) => item.read()), locate: ([n, ...rest]) => [...items][n]?.locate(rest) };
}
