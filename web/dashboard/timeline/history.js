// All that is known of one run, kept up to date from its event stream and its journal.

import { api, findRun } from "../base/api.js";
import { POLL_MS, repeat } from "../base/polling.js";
import { readEvents } from "../base/stream.js";
import { hasEnded } from "../widgets/status.js";

export function stepKey({ step, invocation }) {
  return `step ${invocation} ${step}`;
}

/** Whether the timeline has a use for this entry of the journal. */
export function isShown({ kind, error }) {
  return (kind !== "finished" || error) && kind !== "ticked";
}

/** The run's history, whose `refresh()` reads its state again. `emitted(chunk)` gets what its steps give to `memo.emit`. */
export function liveHistory(id, signal, changed, emitted) {
  // The state has `address`: the id under which the API gives this very run.
  const history = { state: null, problem: null, journalProblem: null, refresh: repeat(signal, POLL_MS, follow) };
  const readJournal = repeat(signal, POLL_MS, catchUp);
  const readDetails = repeat(signal, POLL_MS, addDetails);
  let stream;
  let seq;
  let lastEntry; // The number of the last entry that was read, shown or not.

  function forget() {
    stream?.abort();
    stream = new AbortController();
    seq = 0;
    history.interventions = [];
    history.result = null;
    history.steps = new Map();
    history.turns = new Map();
    forgetJournal();
  }

  function forgetJournal() {
    history.entries = [];
    lastEntry = null;
  }

  // This goes on after the run's end, since a failed run can be resumed, and its id used again after it is deleted.
  async function follow() {
    try {
      const state = await findRun(id);
      const isAnother = state.id !== history.state?.id || state.started_at !== history.state.started_at;
      if (isAnother) forget();
      const isNew = isAnother || state.seq > history.state.seq;
      history.problem = null;
      if (isNew) takeState(state);
      history.state.address = state.address;
      changed();
      if (!history.result) await readEvents(state.address, seq, AbortSignal.any([signal, stream.signal]), take);
    } catch (error) {
      const refused = error.passing === false;
      if (refused || !history.state) history.problem = error;
      changed();
    }
  }

  function take(type, event) {
    if (type === "stream") return emitted(event);
    if (event.id !== history.state.id) return;
    seq = event.seq;
    if (type === "step") history.steps.set(stepKey(event), event);
    else if (type === "turn") takeTurn(event);
    else if (type === "result") history.result = event;
    else if (event.seq >= history.state.seq) takeState({ ...event, address: history.state.address });
    if (type === "turn" || event.error) readJournal();
    changed();
  }

  function takeState(state) {
    if (!hasEnded(state) || state.seq > history.result?.seq) history.result = null;
    if (seq > 0 && state.attempt !== history.state.attempt) {
      forget(); // A rerun drops steps, and no event says which.
      history.refresh();
    }
    history.state = state;
    readJournal();
    readDetails();
  }

  /** No event says who holds a lock, or whether a failed run can be resumed. */
  async function addDetails() {
    const known = history.state;
    if (!known || !(known.status === "failed" || known.waiting_for.some(({ kind }) => kind === "lock"))) return;
    const read = await api.run(known.address).catch(() => null);
    if (read?.id !== history.state.id || read.seq !== history.state.seq) return;
    history.state = { ...read, address: history.state.address };
    changed();
  }

  function takeTurn(turn) {
    if (turn.cause === "start" && history.turns.size > 0 && !history.turns.has(turn.turn)) {
      // The run has continued as new, and the server has dropped what came before.
      for (const [key, step] of history.steps) if (step.turn < turn.turn) history.steps.delete(key);
      for (const n of history.turns.keys()) if (n < turn.turn) history.turns.delete(n);
      forgetJournal();
    }
    history.turns.set(turn.turn, turn);
  }

  async function catchUp() {
    if (!history.state || history.problem || history.journalProblem) return;
    const { entries, interventions } = history;
    try {
      for await (const page of api.pagesOf(history.state.address, "journal", { after: lastEntry })) {
        if (entries !== history.entries || signal.aborted) return;
        entries.push(...page.filter(isShown));
        if (page.length) {
          lastEntry = page.at(-1).n;
          changed();
        }
      }
      const later = await api.allOf(history.state.address, "interventions", { after: interventions.at(-1)?.n });
      interventions.push(...later);
      if (later.length) changed();
    } catch (problem) {
      if (problem.status === 403) history.journalProblem = problem;
      changed();
    }
  }

  forget();
  return history;
}
