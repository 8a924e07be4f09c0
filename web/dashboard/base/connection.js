// Tells the operator when what they see is not live, or when the server cannot work.

import { api } from "./api.js";
import { patch } from "./dom.js";
import { POLL_MS, repeat } from "./polling.js";
import { local, now } from "./time.js";

export function watchConnection() {
  let answeredAt = now();
  repeat(new AbortController().signal, POLL_MS, async () => {
    try {
      const { status, failure } = await api.health();
      answeredAt = now();
      if (status === "ok") show("Live");
      else if (status === "damaged") show("Live", `Sound runs go on, but ${failure}.`);
      else show("Failing", `The store cannot commit or the broker is away, so runs make no progress. ${failure ?? ""}`);
    } catch {
      show("Offline", `The server has not answered since ${local(answeredAt)}. What you see may be out of date. Trying again…`);
    }
  });
}

function show(state, warning) {
  document.body.classList.toggle("is-offline", state !== "Live");
  patch(document.getElementById("connection"), state);
  patch(document.getElementById("offline"), warning);
}
