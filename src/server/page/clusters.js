// A tile for each cluster, and the table of receivers.

import { arrowKeys, badge, byId, el, field, note, patch, prose, table, worstFirst } from "./dom.js";
import { age, count, plural, rate, tally, words } from "./format.js";
import { rateGraph, recordRates } from "./rates.js";

/** @import { Cluster, Link } from "./fleet.js" */

const MOST_ROWS = 200;
const FIGURES = ["Rate", "#Per second", "#Received", "#Credit", "#Last event"];

/** @type {{clusters: Cluster[], now: number}} */
let shown = { clusters: [], now: 0 };
/** The name on the tile that is pressed. @type {string | undefined} */
let chosen;

/** @param {Cluster[]} clusters @param {number} now */
export function showClusters(clusters, now) {
  shown = { clusters, now };
  recordRates(clusters.flatMap(({ links }) => links));
  draw();
}

function draw() {
  const { clusters, now } = shown;
  const wanted = field("find").value.trim().toLowerCase();
  const cluster = clusters.find(({ name }) => name === chosen);
  const links = (cluster ? [cluster] : clusters)
    .flatMap((cluster) => cluster.links)
    .filter(({ name }) => name.toLowerCase().includes(wanted))
    .sort(worstFirst);
  const hasFigures = links.some(({ report }) => report);
  const rows = links.slice(0, MOST_ROWS).map((link) => row(link, now));
  const nothing = clusters.length ? "No receiver matches." : "The configuration has no [[connection]].";
  patch(byId("fleet"), ...clusters.map(tile));
  patch(
    byId("receivers"),
    cluster && note(...prose(describe(cluster, now))),
    rows.length ? table(["Receiver", "State", ...(hasFigures ? FIGURES : [])], rows) : note(nothing),
    links.length > MOST_ROWS &&
      note(`${count(links.length - MOST_ROWS)} more. Choose a cluster, or search, to see them.`),
  );
}

/** @param {Cluster} cluster */
function tile({ name, tone, state, ok }) {
  const label = `${name}: ${words(state)}${ok && (tone === "bad" || tone === "warn") ? ", and a receiver needs attention" : ""}`;
  const attributes = { class: `mark ${tone}`, value: name, title: label, "aria-label": label, tabindex: "-1" };
  return el("button", { ...attributes, "aria-pressed": String(name === chosen) }, name);
}

/** @param {Cluster} cluster @param {number} now */
function describe({ name, state, reason, report }, now) {
  const facts = [
    `${name}: ${words(state)}${report ? ` for ${age(report.since, now)}` : ""}`,
    report?.host,
    report && plural(report.reconnects, "reconnect"),
    report?.certificate_expires && `certificate valid until ${report.certificate_expires.slice(0, 10)}`,
    report?.holder && `held by ${report.holder}`,
    reason,
  ];
  return facts.filter(Boolean).join(" · ");
}

/** @param {Link} link @param {number} now */
function row({ name, tone, label, report }, now) {
  if (!report) return [name, badge(tone, label)];
  const { topic, unsettled, filtered, unknown, duplicate, dropped, dead } = report;
  return [
    [name, el("small", {}, [topic, ...tally({ filtered, unknown, duplicate, dropped, dead })].join(" · "))],
    badge(tone, label),
    rateGraph(name),
    rate(report.rate),
    count(report.received),
    el("span", { title: `${count(unsettled)} unsettled` }, count(report.credit)),
    report.last_event_at ? `${age(report.last_event_at, now)} ago` : "none",
  ];
}

field("find").addEventListener("input", () => {
  chosen = undefined;
  draw();
});
byId("fleet").addEventListener("click", ({ target }) => {
  if (!(target instanceof HTMLButtonElement)) return;
  chosen = chosen === target.value ? undefined : target.value;
  field("find").value = "";
  draw();
});
arrowKeys(byId("fleet"), "button");
addEventListener("keydown", (event) => {
  if (event.key !== "/" || event.target instanceof HTMLInputElement) return;
  event.preventDefault();
  field("find").focus();
});
