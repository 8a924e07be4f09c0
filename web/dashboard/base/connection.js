// Tells the operator when what they see is not live, or when the server cannot work.

import { api } from "./api.js";
import { patch } from "./dom.js";
import { repeat } from "./polling.js";
import { local, now } from "./time.js";

const POLL_MS = 2000;

export function watchConnection() {
  let answeredAt = now();
  repeat(new AbortController().signal, POLL_MS, async () => {
    try {
      const { status, failure } = await api.health();
      answeredAt = now();
      if (status === "ok") show("Live");
      else show("Failing", `The store cannot commit, so no run makes progress. ${failure ?? ""}`);
    } catch {
      show("Offline", `The server has not answered since ${local(answeredAt)}. What you see may be out of date. Trying again…`);
    }
  });
}

function show(state, warning) {
  document.body.classList.toggle("is-offline", Boolean(warning));
  patch(document.getElementById("connection"), state);
  patch(document.getElementById("offline"), warning);
}
