// Form fields for a JSON Schema. A field is `{ node, read() }`, and `read` gives undefined if it is left out.
// The server validates; a field checks only that what was typed can be written as JSON.

import { h, uniqueId } from "../base/dom.js";
import { isObject, parse, plain, pretty } from "../base/json.js";
import { choicesOf, isGroup, isList, resolve, typeName } from "./schema.js";

const MAX_DEPTH = 12; // A schema may require itself.
const EXAMPLES = { "date-time": "2030-01-31T09:00:00Z", date: "2030-01-31", time: "09:00:00", duration: "PT1H30M" };
const LIMITS = { minimum: "at least", maximum: "at most", exclusiveMinimum: "over", exclusiveMaximum: "under" };

/** `place` is `{ root, label, required, depth }`, and `value` is what the field begins with. */
export function field(declared, place, value) {
  const schema = resolve(declared, place.root);
  const nested = place.depth < MAX_DEPTH && (isGroup(schema) ? group : isList(schema) ? list : null);
  const { node, read } = nested ? section(nested, schema, place, value) : single(schema, place, value);
  const absent = place.required && schema.nullable ? null : undefined;
  return {
    node,
    read() {
      const given = read();
      return given === undefined ? absent : given;
    },
  };
}

export function labelled(label, control, { note, hint } = {}) {
  control.id = uniqueId();
  const help = hint && h("p.hint", { id: uniqueId() }, hint);
  if (help) control.setAttribute("aria-describedby", help.id);
  return h("div.field", null, h("div.label", null, h("label", { for: control.id }, label), note && h("span", null, note)), control, help);
}

function single(schema, place, value) {
  const required = place.required && !schema.nullable;
  const { control, read } = controlFor(schema)(schema, required, value ?? undefined, place.label);
  const limits = Object.keys(LIMITS).filter((name) => name in schema).map((name) => `${LIMITS[name]} ${plain(schema[name])}`);
  const note = [typeName(schema), ...limits, !required && "optional"].filter(Boolean).join(" · ");
  return { node: labelled(place.label, control, { note, hint: schema.description }), read };
}

function controlFor(schema) {
  if (choicesOf(schema)) return choice;
  if (schema.type === "string") return text;
  return schema.type === "integer" || schema.type === "number" ? number : json;
}

function placeholder(schema) {
  return schema.default == null ? (EXAMPLES[schema.format] ?? "") : plain(schema.default);
}

function choice(schema, required, value) {
  const choices = choicesOf(schema);
  const none = required ? "Choose…" : schema.default == null ? "Not set" : `Default (${plain(schema.default)})`;
  const options = choices.map((each, n) => h("option", { value: n, selected: pretty(each) === pretty(value) }, plain(each)));
  const control = h("select", { required }, !(required && choices.length === 1) && h("option", { value: "" }, none), options);
  return { control, read: () => choices[control.value] };
}

function text(schema, required, value) {
  const control = h("input", { required, value: value === undefined ? null : plain(value), placeholder: placeholder(schema), autocomplete: "off" });
  return { control, read: () => control.value || (required ? "" : undefined) };
}

// Not type="number", which goes through a double and would round a large integer.
function number(schema, required, value, label) {
  const control = h("input", { required, value: pretty(value), placeholder: placeholder(schema), autocomplete: "off" });
  function read() {
    const typed = control.value.trim();
    if (!typed) return undefined;
    const [, sign, whole, fraction, exponent = ""] = /^([+-]?)(?=\.?\d)0*(\d*)(?:\.(\d*))?(e[+-]?\d+)?$/i.exec(typed) ?? [];
    if (sign === undefined) throw mistake(control, `${label} must be a number, such as 42 or 0.5.`);
    return parse(`${sign === "-" ? "-" : ""}${whole || 0}${fraction ? `.${fraction}` : ""}${exponent}`);
  }
  return { control, read };
}

function json(schema, required, value, label) {
  const control = h("textarea.mono", { rows: 2, required, spellcheck: "false", placeholder: pretty(schema.default ?? undefined) }, pretty(value));
  function read() {
    try {
      return control.value.trim() ? parse(control.value) : undefined;
    } catch (error) {
      throw mistake(control, `${label} must be JSON, with text in double quotes: ${error.message}`);
    }
  }
  return { control, read };
}

function mistake(control, message) {
  control.focus();
  return new Error(message);
}

/** An object or a list. An optional one is built only once it is ticked, so a recursive schema ends. */
function section(build, schema, place, value) {
  const required = place.required && !schema.nullable;
  if (required && place.depth === 0) return build(schema, place, value);
  const content = h("div");
  const tick = !required && h("input", { type: "checkbox", checked: value != null, onchange: refill });
  let inner;
  function refill() {
    const wanted = required || tick.checked;
    if (wanted) inner ??= build(schema, place, value);
    content.replaceChildren(...(wanted ? [inner.node] : []));
  }
  refill();
  const legend = h("legend", null, tick ? h("label.check", null, tick, place.label) : place.label);
  return { node: h("fieldset", null, legend, content), read: () => (content.firstChild ? inner.read() : undefined) };
}

function group(schema, { root, depth }, value) {
  const members = Object.entries(schema.properties).map(([name, member]) => {
    const place = { root, label: name, required: Boolean(schema.required?.includes(name)), depth: depth + 1 };
    return [name, field(member, place, isObject(value) && Object.hasOwn(value, name) ? value[name] : undefined)];
  });
  return {
    node: h("div.fields", null, members.map(([, member]) => member.node)),
    read: () => Object.fromEntries(members.map(([name, member]) => [name, member.read()])),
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
  return { node, read: () => [...items].map((item) => item.read()) };
}
