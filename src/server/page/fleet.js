// Joins the gateway's verdict on each connection and receiver with the figures that an admin also gets.

import { words } from "./format.js";

/** @import { Tone } from "./dom.js" */
/** @import { Connection, Health, Receiver, Snapshot } from "./shapes.js" */

/** @typedef {Health & {tone: Tone, label: string, report?: Receiver}} Link A receiver. Its name is CONNECTION/RECEIVER. */
/** @typedef {Health & {tone: Tone, report?: Connection, links: Link[], isWanted: boolean}} Cluster */

const UNWANTED = ["closed", "disabled", "standby"];

/** @param {Health} receiver @param {Cluster} cluster @returns {Tone} */
function linkTone(receiver, cluster) {
  if (!receiver.ok) return "bad";
  if (receiver.state === "orphan") return "warn";
  if (!cluster.isWanted || receiver.state === "closed") return "idle";
  return receiver.state === "attached" ? "good" : "warn";
}

/** What keeps a receiver from working, else its state. @param {Health} receiver @param {Cluster} cluster */
function linkLabel({ ok, state }, cluster) {
  if (state === "waiting" && cluster.state !== "connected") return words(cluster.state);
  return !ok && state === "attached" ? "in trouble" : state;
}

/** A cluster takes the tone of what is worst on it. @param {Snapshot} snapshot */
export function clustersOf({ health, status }) {
  const reports = new Map(status?.connections.map((report) => [report.name, report]));
  /** @type {Cluster[]} */
  const clusters = [];
  for (const line of health) {
    const cluster = clusters.at(-1);
    if (line.kind === "connection") {
      const isWanted = !UNWANTED.includes(line.state);
      const tone = !line.ok ? "bad" : isWanted ? "good" : "idle";
      clusters.push({ ...line, tone, isWanted, report: reports.get(line.name), links: [] });
    } else if (line.kind === "receiver" && cluster) {
      const report = cluster.report?.receivers.find(({ name }) => line.name === `${cluster.name}/${name}`);
      const tone = linkTone(line, cluster);
      cluster.links.push({ ...line, tone, label: linkLabel(line, cluster), report });
      if (tone === "bad" || (tone === "warn" && cluster.tone !== "bad")) cluster.tone = tone;
    }
  }
  return clusters;
}
