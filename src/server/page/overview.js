// The top of the page: the verdict, the main figures, and what needs attention.

import { isOpenAlerts } from "./alerts.js";
import { byId, el, patch, prose } from "./dom.js";
import { findingsOf } from "./findings.js";
import { age, count, plural, rate, size } from "./format.js";

/** @import { Tone } from "./dom.js" */
/** @import { Finding } from "./findings.js" */
/** @import { Cluster } from "./fleet.js" */
/** @import { Snapshot } from "./shapes.js" */

const MOST_NAMES = 12;

/** @param {Tone} tone @param {string} headline @param {string} explanation */
function showVerdict(tone, headline, explanation) {
  document.title = `${headline} · tapline`;
  byId("overview").className = `card ${tone}`;
  patch(byId("headline"), el("span", { class: "mark" }, headline));
  patch(byId("explanation"), explanation);
}

/** Hides all that the gateway has said. @param {Tone} tone @param {string} headline */
export function showUnknown(tone, headline, explanation = "") {
  byId("dashboard").classList.add("unknown");
  showVerdict(tone, headline, explanation);
}

/** @param {Snapshot} snapshot @param {Cluster[]} clusters */
export function showOverview(snapshot, clusters) {
  const findings = findingsOf(snapshot, clusters);
  const problems = findings.filter(({ tone }) => tone === "bad").length;
  const warnings = findings.length > problems ? plural(findings.length - problems, "warning") : "";
  if (problems)
    showVerdict(
      "bad",
      plural(problems, "problem"),
      `The gateway is degraded${warnings && `, and has ${warnings} too`}.`,
    );
  else if (warnings) showVerdict("warn", `Healthy, with ${warnings}`, "Nothing is failing.");
  else showVerdict("good", "Gateway healthy", "Every part is working as configured.");

  byId("dashboard").classList.remove("unknown");
  patch(byId("figures"), ...figures(snapshot, clusters));
  byId("problems-panel").hidden = findings.length === 0;
  patch(byId("problems"), ...byCause(findings).map((alike) => entry(alike, snapshot.now)));
}

/** @param {string} name @param {string} value */
const figure = (name, value, suffix = "") =>
  el("div", {}, el("dt", {}, name), el("dd", {}, value, el("small", {}, suffix)));

/** @param {Snapshot} snapshot @param {Cluster[]} clusters */
function figures({ status }, clusters) {
  const wanted = clusters.filter(({ isWanted }) => isWanted);
  const connected = figure(
    "Clusters connected",
    count(wanted.filter(({ ok }) => ok).length),
    ` of ${count(wanted.length)}`,
  );
  if (!status) return [connected];
  const { fabric, groups, parts } = status;
  const total = clusters.flatMap(({ links }) => links).reduce((sum, { report }) => sum + (report?.rate ?? 0), 0);
  const alerts = parts.find(isOpenAlerts)?.gauges.size;
  return [
    connected,
    figure("Events a second", rate(total)),
    alerts !== undefined && figure("Open alerts", count(alerts)),
    groups.length > 0 && figure("Largest lag", count(Math.max(...groups.map(({ lag }) => lag)))),
    figure(
      `Fabric (${fabric.kind})`,
      fabric.retained ? size(fabric.retained.bytes) : "unknown",
      ` of ${size(fabric.max_bytes)}`,
    ),
  ];
}

/** A connection's reason starts with its address. */
const withoutAddress = (reason = "") => reason.replace(/^\w+:\/\/\S+: /, "");

/** One outage across forty clusters is one entry. @param {Finding[]} findings */
function byCause(findings) {
  /** @type {Map<string, Finding[]>} */
  const causes = new Map();
  for (const finding of findings) {
    const cause = JSON.stringify([finding.tone, finding.kind, finding.state, withoutAddress(finding.reason)]);
    causes.set(cause, [...(causes.get(cause) ?? []), finding]);
  }
  return [...causes.values()];
}

/** @param {Finding[]} alike @param {number} now */
function entry(alike, now) {
  const [{ tone, kind, name, state, reason, since }] = alike;
  const isOne = alike.length === 1;
  const names = alike.slice(0, MOST_NAMES).map(({ name }) => name);
  if (alike.length > MOST_NAMES) names.push(`and ${count(alike.length - MOST_NAMES)} more`);
  return el(
    "li",
    { class: tone },
    el(
      "strong",
      { class: "mark" },
      isOne ? `${kind[0].toUpperCase()}${kind.slice(1)} ${name} ` : `${plural(alike.length, kind)} `,
    ),
    el("span", { class: "state" }, state),
    isOne && since && el("span", { class: "quiet" }, ` for ${age(since, now)}`),
    reason && el("p", {}, ...prose(isOne ? reason : withoutAddress(reason))),
    !isOne && el("p", { class: "quiet" }, names.join(", ")),
  );
}
