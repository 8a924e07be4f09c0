// The dialogs that cancel, pause and resume a run. An editor of options is `{ node, read() }`, and `read` gives the body.

import { api } from "../base/api.js";
import { h } from "../base/dom.js";
import { capital } from "../base/words.js";
import { openDialog } from "../widgets/dialog.js";
import { toast } from "../widgets/notices.js";
import { labelled } from "./fields.js";

const REASON_CHARACTERS = 1000;
const NEWS = { cancel: "Cancellation requested.", pause: "Paused.", resume: "Resumed." };
const EFFECTS = {
  cancel: " does its clean-up and ends, as do its children that are not detached. This cannot be undone.",
  pause: " and the children that it awaits begin nothing new until you resume it. Steps in flight go on, and signals are kept.",
};
const RESUMES = {
  failed: " goes on from its failed step, which runs again. Completed steps do not run again.",
  blocked: " is replayed with the code that the server has now. Completed steps do not run again.",
  paused: " goes on, with the signals and messages that it has kept. So do the children that were paused with it.",
};

/** `others()` gives the command's further options. */
export function reasonOptions(others = () => ({})) {
  const reason = h("input", { maxlength: REASON_CHARACTERS, autocomplete: "off" });
  return {
    node: h("div.fields", null, labelled("Reason", reason, { note: "optional", hint: "It is kept in the timeline, with who sent it." })),
    read: () => JSON.stringify({ ...others(), reason: reason.value.trim() || undefined }),
  };
}

export function cancelOptions() {
  const force = h("input", { type: "checkbox" });
  const options = reasonOptions(() => ({ force: force.checked }));
  options.node.append(h("label.check", null, force, "Force: skip the clean-up"));
  return options;
}

/** `verb` is "cancel", "pause" or "resume". */
export function askToIntervene(verb, run, done) {
  const options = verb === "cancel" ? cancelOptions() : reasonOptions();
  openDialog({
    title: `${capital(verb)} this run?`,
    action: `${capital(verb)} run`,
    danger: verb === "cancel",
    body: [h("p", null, h("strong.name", null, run.id), EFFECTS[verb] ?? RESUMES[run.status]), options.node],
    async submit() {
      const { duplicate } = await api.command(run.address, verb, options.read());
      toast(duplicate ? "That had been done already." : NEWS[verb]);
      done();
    },
  });
}
