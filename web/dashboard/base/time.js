// Times are milliseconds since 1970 on the server's clock, with the microseconds as a fraction.

import { count } from "./words.js";

const UNITS = [["d", 86400], ["h", 3600], ["min", 60], ["s", 1]];
const TOLERATED_SKEW_MS = 3000; // The Date header has whole seconds, and the server caches it.
const DATE_AND_TIME = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "medium" });

let skew = 0;

export function setServerDate(header) {
  const difference = Date.parse(header) - Date.now();
  skew = Math.abs(difference) > TOLERATED_SKEW_MS ? difference : 0;
}

export function now() {
  return Date.now() + skew;
}

export function instant(text) {
  return text ? Date.parse(text) + Number(`0.${/\.\d{3}(\d+)/.exec(text)?.[1] ?? 0}`) : null;
}

export function duration(ms) {
  if (ms < 0.05) return "0 ms";
  if (ms < 999.5) return `${Number(ms.toFixed(ms < 10 ? 1 : 0))} ms`;
  if (ms < 9950) return `${Number((ms / 1000).toFixed(1))} s`;
  const seconds = Math.round(ms / 1000);
  const first = UNITS.findIndex(([, size]) => seconds >= size);
  const [[unit, size], [nextUnit, nextSize] = []] = UNITS.slice(first);
  const rest = Math.floor((seconds % size) / nextSize);
  return `${count(Math.floor(seconds / size))} ${unit}${rest ? ` ${rest} ${nextUnit}` : ""}`;
}

export function relative(time) {
  const ahead = Math.round((time - now()) / 1000) * 1000;
  if (ahead === 0) return "now";
  return ahead > 0 ? `in ${duration(ahead)}` : `${duration(-ahead)} ago`;
}

export function local(time) {
  return DATE_AND_TIME.format(time);
}
