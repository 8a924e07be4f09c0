// What a run's steps give to `memo.emit`. It is not stored, so this shows what has come since the page was opened.

import { h, patch } from "../base/dom.js";
import { stepName } from "../base/words.js";

const KEPT_STEPS = 4;
const KEPT_CHARACTERS = 20_000;
const DRAW_MS = 50;

export function liveOutput() {
  const steps = new Map();
  const body = h("div.details");
  const node = h("section.card", { hidden: true }, h("header", null, h("h2", null, "Live output")), body);
  let timer = null;

  function add({ step, invocation, attempt, n, value }) {
    const key = `${invocation} ${step}`;
    const known = steps.get(key)?.attempt === attempt ? steps.get(key) : { text: "", n: 0 };
    const gap = n === known.n + 1 ? "" : "…";
    const text = known.text + gap + (typeof value === "string" ? value : `${JSON.stringify(value)}\n`);
    const title = `${stepName({ step, invocation })}${attempt > 1 ? `, attempt ${attempt}` : ""}`;
    steps.set(key, { title, attempt, n, text: text.length > KEPT_CHARACTERS ? `…${text.slice(-KEPT_CHARACTERS)}` : text });
    if (steps.size > KEPT_STEPS) steps.delete(steps.keys().next().value);
    timer ??= setTimeout(draw, DRAW_MS);
  }

  function draw() {
    timer = null;
    node.hidden = false;
    const scrolledUp = [...body.querySelectorAll("pre")].filter((box) => box.scrollHeight - box.scrollTop - box.clientHeight > 4);
    const block = ([key, { title, text }]) =>
      h("div.block", { key }, h("h4.name", null, title), h("pre.output", { tabindex: 0, role: "group", "aria-label": `Live output of ${title}` }, text));
    patch(body, [...steps].map(block));
    for (const box of body.querySelectorAll("pre")) if (!scrolledUp.includes(box)) box.scrollTop = box.scrollHeight;
  }

  return { node, add };
}
