// The buttons of a run's page. One that the run's status rules out is left out; any other says why it cannot be used.

import { api } from "../base/api.js";
import { h } from "../base/dom.js";
import { askHandler, askToSignal, signalNames } from "../forms/commands.js";
import { askToIntervene } from "../forms/intervening.js";
import { askToRerun } from "../forms/rerun.js";
import { commandButton, NOT_ALLOWED, watchDenied } from "../widgets/commands.js";
import { hasEnded, isStuck } from "../widgets/status.js";

/** `buttons()` gives the heading's, `sendIt(wait)` that of a wait for a signal, and `forRow(row)` those of a timeline's row. All need `history.state`. */
export function runCommands(history, id, signal, changed) {
  let definitions = null;
  let awaited = "";
  const denied = watchDenied(signal, load, changed);

  async function load() {
    const [loaded, names] = await Promise.allSettled([definitions ?? api.workflows(), api.deniedOn(history.state?.address ?? id)]);
    definitions = loaded.value ?? null;
    return names.value ?? Promise.reject(names.reason);
  }

  const definitionOf = (run) => definitions.find(({ name }) => name === run.workflow);
  const denial = (...names) => names.every(denied.has) && NOT_ALLOWED;

  function buttons() {
    const run = history.state;
    // The server answers for the signals that the run awaits, so it is asked again when those change.
    const names = signalNames(run).join("/");
    if (names !== awaited) denied.refresh();
    awaited = names;
    if (!definitions) return [];
    const definition = definitionOf(run);
    const signals = signalNames(run, definition).map((name) => `signal/${name}`);
    const hasNotBegun = run.waiting_for.some(({ kind }) => kind === "queue") && "The run has not begun.";

    function handlerButton(label, kind, handlers, why) {
      const names = Object.keys(handlers ?? {}).map((name) => `${kind}/${name}`);
      return names.length > 0 && commandButton(label, { why: denial(...names) || why, onclick: () => askHandler(kind, run, handlers, denied) });
    }

    const isPaused = run.status === "paused";
    const cannotResume = !isPaused && run.resumable === false && (run.resume_refusal ?? "This run cannot be resumed.");
    const takesNone = !signals.length && `${run.workflow} takes no signals.`;
    return [
      (isStuck(run) || isPaused) && commandButton("Resume", { class: "primary", why: denial("resume") || cannotResume, onclick: () => askToIntervene("resume", run, history.refresh) }),
      !hasEnded(run) && commandButton("Signal", { why: takesNone || denial(...signals), onclick: () => askToSignal(history, definition, denied) }),
      !hasEnded(run) && handlerButton("Update", "update", definition?.updates),
      handlerButton("Query", "query", definition?.queries, hasNotBegun),
      !hasEnded(run) && !isPaused && commandButton("Pause", { why: denial("pause"), onclick: () => askToIntervene("pause", run, history.refresh) }),
      rerunButton("Rerun", null),
      !hasEnded(run) && commandButton("Cancel", { class: "danger", why: denial("cancel"), onclick: () => askToIntervene("cancel", run, history.refresh) }),
    ];
  }

  function sendIt({ kind, name }) {
    const onclick = () => askToSignal(history, definitionOf(history.state), denied, name);
    return kind === "signal" && definitions && commandButton("Send it", { class: "small", "aria-label": `Send it: ${name}`, why: denial(`signal/${name}`), onclick });
  }

  function rerunButton(label, step, props) {
    return commandButton(label, { ...props, why: denial("rerun"), onclick: () => askToRerun(history.state, step, history.refresh) });
  }

  function forRow({ type, source }) {
    return type === "step" && h("div.actions", { key: "commands" }, rerunButton("Rerun from here", source, { class: "small" }));
  }

  return { buttons, sendIt, forRow };
}
