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

export class History {
  state = null; // With `address`: the id under which the API gives this very run.
  problem = null;
  journalProblem = null;

  #id;
  #signal;
  #changed;
  #emitted;
  #seq;
  #lastEntry; // The number of the last entry that was read, shown or not.
  #readJournal;
  #readDetails;
  #stream;

  /** `emitted(chunk)` gets what the run's steps give to `memo.emit`. */
  constructor(id, signal, changed, emitted) {
    this.#id = id;
    this.#signal = signal;
    this.#changed = changed;
    this.#emitted = emitted;
    this.#forget();
    this.refresh = repeat(signal, POLL_MS, () => this.#follow());
    this.#readJournal = repeat(signal, POLL_MS, () => this.#catchUp());
    this.#readDetails = repeat(signal, POLL_MS, () => this.#addDetails());
  }

  #forget() {
    this.#stream?.abort();
    this.#stream = new AbortController();
    this.#seq = 0;
    this.interventions = [];
    this.result = null;
    this.steps = new Map();
    this.turns = new Map();
    this.#forgetJournal();
  }

  #forgetJournal() {
    this.entries = [];
    this.#lastEntry = null;
  }

  // This goes on after the run's end, since a failed run can be resumed, and its id used again after it is deleted.
  async #follow() {
    try {
      const state = await findRun(this.#id);
      const isAnother = state.id !== this.state?.id || state.started_at !== this.state.started_at;
      if (isAnother) this.#forget();
      const isNew = isAnother || state.seq > this.state.seq;
      this.problem = null;
      if (isNew) this.#takeState(state);
      this.state.address = state.address;
      this.#changed();
      if (!this.result) await readEvents(state.address, this.#seq, AbortSignal.any([this.#signal, this.#stream.signal]), (type, event) => this.#take(type, event));
    } catch (error) {
      const refused = error.passing === false;
      if (refused || !this.state) this.problem = error;
      this.#changed();
    }
  }

  #take(type, event) {
    if (type === "stream") return this.#emitted(event);
    if (event.id !== this.state.id) return;
    this.#seq = event.seq;
    if (type === "step") this.steps.set(stepKey(event), event);
    else if (type === "turn") this.#takeTurn(event);
    else if (type === "result") this.result = event;
    else if (event.seq >= this.state.seq) this.#takeState({ ...event, address: this.state.address });
    if (type === "turn" || event.error) this.#readJournal();
    this.#changed();
  }

  #takeState(state) {
    if (!hasEnded(state) || state.seq > this.result?.seq) this.result = null;
    if (this.#seq > 0 && state.attempt !== this.state.attempt) {
      this.#forget(); // A rerun drops steps, and no event says which.
      this.refresh();
    }
    this.state = state;
    this.#readJournal();
    this.#readDetails();
  }

  /** No event says who holds a lock, or whether a failed run can be resumed. */
  async #addDetails() {
    const known = this.state;
    if (!known || !(known.status === "failed" || known.waiting_for.some(({ kind }) => kind === "lock"))) return;
    const read = await api.run(known.address).catch(() => null);
    if (read?.id !== this.state.id || read.seq !== this.state.seq) return;
    this.state = { ...read, address: this.state.address };
    this.#changed();
  }

  #takeTurn(turn) {
    if (turn.cause === "start" && this.turns.size > 0 && !this.turns.has(turn.turn)) {
      // The run has continued as new, and the server has dropped what came before.
      for (const [key, step] of this.steps) if (step.turn < turn.turn) this.steps.delete(key);
      for (const n of this.turns.keys()) if (n < turn.turn) this.turns.delete(n);
      this.#forgetJournal();
    }
    this.turns.set(turn.turn, turn);
  }

  async #catchUp() {
    if (!this.state || this.problem || this.journalProblem) return;
    const { entries, interventions } = this;
    try {
      for await (const page of api.pagesOf(this.state.address, "journal", { after: this.#lastEntry })) {
        if (entries !== this.entries || this.#signal.aborted) return;
        entries.push(...page.filter(isShown));
        if (page.length) {
          this.#lastEntry = page.at(-1).n;
          this.#changed();
        }
      }
      const later = await api.allOf(this.state.address, "interventions", { after: interventions.at(-1)?.n });
      interventions.push(...later);
      if (later.length) this.#changed();
    } catch (problem) {
      if (problem.status === 403) this.journalProblem = problem;
      this.#changed();
    }
  }
}
