// One run: its state, what can be done to it, and its timeline.

import { h, patch } from "../base/dom.js";
import { plain } from "../base/json.js";
import { repeat } from "../base/polling.js";
import { duration, instant, local, now } from "../base/time.js";
import { clip, cost, sender } from "../base/words.js";
import { EarlierHistory } from "../timeline/earlier.js";
import { liveHistory } from "../timeline/history.js";
import { rowsOf } from "../timeline/rows.js";
import { timeline } from "../timeline/timeline.js";
import { waitsCallout } from "../timeline/waits.js";
import { failure, loading } from "../widgets/notices.js";
import { liveOutput } from "../widgets/output.js";
import { badge, hasEnded, isStuck, runLink, workflowLink } from "../widgets/status.js";
import { tagLinks } from "../widgets/tags.js";
import { errorBlock, facts } from "../widgets/values.js";
import { runCommands } from "./run-commands.js";
import { runRelatives } from "./run-relatives.js";

const CLOCK_MS = 1000;
const LEAST_PAUSE_MS = 40;
const PAUSE_PER_DRAWING = 4; // A busy run may keep the page drawing for a fifth of the time.
const ADVICE = {
  blocked: "This run is blocked. It keeps its signals, and goes on once the cause is fixed and you resume it.",
  failed: "This run has failed.",
};

export function runPage({ name: id, query: { history: earlier }, signal }) {
  const head = h("div.stack", { tabindex: -1 }, loading());
  const picture = timeline((row) => commands?.forRow(row), earlier);
  picture.node.hidden = true;
  const output = liveOutput();
  let timer = null;
  let pause = 0;

  const changed = () => (timer ??= setTimeout(render, pause));
  const history = earlier ? new EarlierHistory(id, earlier, signal, changed) : liveHistory(id, signal, changed, output.add);
  const commands = earlier ? null : runCommands(history, id, signal, renderHead);
  const relatives = runRelatives(history, id, earlier, signal, renderHead);

  function render() {
    const began = performance.now();
    timer = null;
    picture.node.hidden = Boolean(history.problem) || !history.state;
    renderHead();
    relatives.update();
    if (!picture.node.hidden) picture.show(history.state, rowsOf(history));
    pause = Math.max(LEAST_PAUSE_MS, PAUSE_PER_DRAWING * (performance.now() - began));
  }

  function renderHead() {
    const { state, problem, journalProblem } = history;
    if (problem) patch(head, h("h1.name", null, id), h("div.card", null, failure(problem)));
    else if (state) {
      const hidden = journalProblem && h("p.hint", null, `Inputs, signals and retries are left out: ${journalProblem.message}`);
      patch(head, heading(state, commands?.buttons()), summary(state, relatives.children()), relatives.tabs(), callout(history, commands?.sendIt), hidden);
    }
  }

  repeat(signal, CLOCK_MS, () => {
    renderHead();
    if (!picture.node.hidden) picture.draw();
  });
  return [head, output.node, picture.node];
}

function heading(run, buttons) {
  return h(
    "div.heading",
    { key: "heading" },
    h("h1.name", null, run.id),
    h("span.push", { role: "status" }, badge(run.status)),
    h("div.actions", null, buttons),
  );
}

function summary(run, children) {
  const started = instant(run.started_at);
  return h(
    "div.summary",
    { key: "summary" },
    facts({
      Workflow: workflowLink(run.workflow),
      Parent: run.parent && runLink(run.parent),
      Started: local(started),
      [hasEnded(run) ? "Took" : "Age"]: duration((hasEnded(run) ? instant(run.updated_at) : (instant(run.replaced_at) ?? now())) - started),
      Attempt: run.attempt > 1 && run.attempt,
      Cost: cost(run.cost),
      Tags: tagLinks(run.tags),
      Children: children,
      Progress: run.progress !== null && clip(plain(run.progress), 300),
    }),
  );
}

function callout({ state: run, interventions }, sendIt) {
  const props = { key: "callout", "data-status": run.status };
  if (run.replaced_at) return h("div.callout", { key: "callout" }, `This is the run as it was until the rerun of ${local(instant(run.replaced_at))}.`);
  if (run.status === "paused") {
    const { caller, reason } = interventions.findLast(({ kind }) => kind === "pause") ?? {};
    const headline = ["This run was paused", caller && sender(caller)].filter(Boolean).join(" ");
    return h("div.callout", props, h("strong", null, `${headline}. It begins nothing new until it is resumed.`), reason && h("p.reason", null, reason));
  }
  if (isStuck(run)) return h("div.callout", props, h("strong", null, ADVICE[run.status]), run.error && errorBlock(run.error));
  return !hasEnded(run) && waitsCallout(run, sendIt);
}
