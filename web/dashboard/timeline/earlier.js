// A history that a rerun has replaced. It has the fields of a `liveHistory`, and never changes once it is read.

import { api, findRun } from "../base/api.js";
import { POLL_MS, repeat } from "../base/polling.js";
import { instant } from "../base/time.js";
import { hasEnded } from "../widgets/status.js";
import { isShown, stepKey } from "./history.js";

export class EarlierHistory {
  state = null; // With `address`, and `replaced_at`: when its time stopped.
  problem = null;
  journalProblem = null;

  constructor(id, history, signal, changed) {
    repeat(signal, POLL_MS, async () => {
      if (this.state || this.problem?.passing === false) return;
      this.problem = await this.#read(id, history).then(() => null, (problem) => problem);
      changed();
    });
  }

  async #read(id, history) {
    const { address } = await findRun(id);
    const unlessHidden = (problem) => (problem.status === 403 ? ((this.journalProblem = problem), []) : Promise.reject(problem));
    const [state, steps, turns, entries, interventions, histories] = await Promise.all([
      api.run(address, { history }),
      api.allOf(address, "steps", { history }),
      api.allOf(address, "turns", { history }),
      api.allOf(address, "journal", { history }).catch(unlessHidden),
      api.allOf(address, "interventions").catch(unlessHidden),
      api.histories(address).catch(unlessHidden),
    ]);
    const replaced_at = histories.find((each) => String(each.history) === history)?.at ?? state.updated_at;
    this.result = hasEnded(state) ? await api.result(address, { history }) : null;
    this.steps = new Map(steps.map((step) => [stepKey(step), step]));
    this.turns = new Map(turns.map((turn) => [turn.turn, turn]));
    this.entries = entries.filter(isShown);
    this.interventions = interventions.filter(({ at }) => instant(at) < instant(replaced_at));
    this.state = { ...state, address, replaced_at };
  }
}
