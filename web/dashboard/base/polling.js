// Repeats a job for as long as a view is open, and rests while the tab is hidden.

export const POLL_MS = 2000;

/** Returns a function that has the job done again at once. Two jobs never overlap. */
export function repeat(signal, pauseMs, job) {
  let wanted = false;
  let wake = () => {};
  const again = () => {
    wanted = true;
    wake();
  };
  document.addEventListener("visibilitychange", () => document.hidden || again(), { signal });
  queueMicrotask(async () => {
    while (!signal.aborted) {
      wanted = false;
      await job();
      if (wanted) continue;
      await new Promise((resolve) => {
        wake = resolve;
        setTimeout(() => document.hidden || resolve(), pauseMs);
      });
    }
  });
  return again;
}
