// A modal dialog. The browser traps focus in it, closes it on Escape and gives the focus back.

import { h, patch, uniqueId } from "../base/dom.js";

/** With `submit` it is a form, which stays open and shows the cause if `submit` throws. */
export function openDialog({ title, body, action, danger, submit }) {
  const titleId = uniqueId();
  const refusal = h("div.refusal", { role: "alert" });
  const form = h(
    "form",
    { onsubmit: send, onkeydown: sendOnControlEnter },
    h("h2", { id: titleId }, title),
    h("div.dialog-body", null, body),
    refusal,
    h(
      "footer",
      null,
      h("button", { type: "button", onclick: () => dialog.close() }, "Close"),
      submit && h("button", { class: danger ? "danger solid" : "primary" }, action),
    ),
  );
  const dialog = h("dialog", { "aria-labelledby": titleId, onclose: () => dialog.remove() }, form);
  document.body.append(dialog);
  dialog.showModal();

  function sendOnControlEnter(event) {
    if (submit && event.key === "Enter" && (event.ctrlKey || event.metaKey)) {
      event.preventDefault();
      form.requestSubmit();
    }
  }

  async function send(event) {
    event.preventDefault();
    if (form.ariaBusy) return;
    form.ariaBusy = "true";
    patch(refusal);
    try {
      await submit();
      dialog.close();
    } catch (problem) {
      patch(refusal, problem.code && h("code", null, problem.code), h("span", null, problem.message));
    } finally {
      form.ariaBusy = null;
    }
  }
}
