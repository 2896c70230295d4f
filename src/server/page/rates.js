// Each receiver's recent rate, as far as this page has seen it, and its graph.

import { el } from "./dom.js";
import { rate } from "./format.js";

/** @import { Link } from "./fleet.js" */

/** @typedef {{time: number, value: number}} Sample */

const SHORTEST_SPAN = 30_000;
const LONGEST_SPAN = 300_000;
/** Samples further apart than this are not joined: nothing is known of the time between. */
const LONGEST_STEP = 15_000;
const [WIDTH, HEIGHT, MARGIN] = [120, 24, 2];

/** @type {Map<string, Sample[]>} */
let history = new Map();
let [start, end] = [Infinity, 0];

/** Adds a sample for each receiver, and forgets those that have gone. @param {Link[]} links */
export function recordRates(links) {
  end = performance.now();
  start = Math.max(end - LONGEST_SPAN, Math.min(start, end));
  const kept = (/** @type {string} */ name) => history.get(name)?.filter(({ time }) => time >= start) ?? [];
  history = new Map(links.map(({ name, report }) => [name, [...kept(name), { time: end, value: report?.rate ?? 0 }]]));
}

/** Runs from zero to the receiver's own peak, or to one event a second. @param {string} name */
export function rateGraph(name) {
  const samples = history.get(name) ?? [];
  const peak = Math.max(0, ...samples.map(({ value }) => value));
  const [span, floor] = [Math.max(SHORTEST_SPAN, end - start), HEIGHT - MARGIN];
  let [trace, area] = ["", ""];
  samples.forEach(({ time, value }, index) => {
    const x = (MARGIN + (1 - (end - time) / span) * (WIDTH - 2 * MARGIN)).toFixed(1);
    const y = (floor - (value / Math.max(1, peak)) * (floor - MARGIN)).toFixed(1);
    const isJoined = index > 0 && time - samples[index - 1].time <= LONGEST_STEP;
    trace += isJoined ? `L${x} ${y}` : `M${x} ${y}h0`;
    area += isJoined ? `L${x} ${y}` : `${area && `V${floor}`}M${x} ${floor}V${y}`;
  });
  const label = `Peak: ${rate(peak)} a second`;
  const graph = el(
    "svg",
    { class: "graph", viewBox: `0 0 ${WIDTH} ${HEIGHT}`, role: "img", "aria-label": label },
    el("path", { class: "axis", d: `M${MARGIN} ${floor}H${WIDTH - MARGIN}` }),
    el("path", { class: "area", d: area && `${area}V${floor}` }),
    el("path", { class: "trace", d: trace }),
  );
  return el("div", { title: label }, graph);
}
