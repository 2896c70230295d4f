// Numbers, sizes and times as people read them.

const WHOLE = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });
const CLOCK = new Intl.DateTimeFormat("en", { timeStyle: "medium", hourCycle: "h23" });

export const count = WHOLE.format;

/** @param {number} number @param {string} noun */
export const plural = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;

/** @param {number} perSecond */
export const rate = (perSecond) => (perSecond > 0 && perSecond < 10 ? perSecond.toFixed(1) : count(perSecond));

/** @param {string} name A state or a counter, as JSON names it. */
export const words = (name) => name.replaceAll("_", " ");

/** @param {number} bytes */
export function size(bytes) {
  const power = Math.min(4, Math.floor(Math.log2(Math.max(1, bytes)) / 10));
  return `${Number((bytes / 1024 ** power).toFixed(1))} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

/** @param {number} milliseconds */
export function duration(milliseconds) {
  const seconds = Math.max(0, Math.floor(milliseconds / 1000));
  if (seconds < 60) return `${seconds} s`;
  if (seconds < 7200) return `${Math.floor(seconds / 60)} min`;
  return seconds < 172_800 ? `${Math.floor(seconds / 3600)} h` : `${Math.floor(seconds / 86_400)} days`;
}

/** @param {string | null | undefined} time @param {number} now */
export const age = (time, now) => (time ? duration(now - Date.parse(time)) : "–");

/** The time of day in the browser's zone. @param {number} time */
export const clock = (time) => CLOCK.format(time);

/** The counters that are not zero. @param {Record<string, number>} counters */
export const tally = (counters) =>
  Object.entries(counters).flatMap(([name, value]) => (value > 0 ? `${count(value)} ${words(name)}` : []));
