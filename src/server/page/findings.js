// Decides what needs attention. A problem is what the gateway's health calls one; a warning may become one.

import { worstFirst } from "./dom.js";
import { age, count, duration, plural, words } from "./format.js";

/** @import { Tone } from "./dom.js" */
/** @import { Cluster, Link } from "./fleet.js" */
/** @import { Group, Snapshot } from "./shapes.js" */

/** @typedef {{tone: Tone, kind: string, name: string, state: string, reason?: string, since?: string}} Finding */

const CERTIFICATE_NOTICE = 30 * 86_400_000;
const LONGEST_WAIT = 5 * 60_000;

/** The name of the group through which a part reads. @param {{kind: string, name: string}} part */
export const groupOf = ({ kind, name }) => (kind === "output" ? name : `${kind}.${name}`);

/** @param {Group} group @param {number} now */
export const isBehind = (group, now) =>
  group.lag > 0 && group.oldest !== null && now - Date.parse(group.oldest) > LONGEST_WAIT;

/** @param {Cluster} cluster @param {number} now @returns {Generator<Finding>} */
function* onCluster(cluster, now) {
  const { name, ok, state, reason, report } = cluster;
  const subject = { kind: "cluster", name };
  if (!ok || state === "closed")
    yield { ...subject, tone: ok ? "warn" : "bad", state: words(state), reason, since: report?.since };
  const left = Date.parse(report?.certificate_expires ?? "") - now;
  if (cluster.isWanted && left < CERTIFICATE_NOTICE) {
    const state = left < 0 ? `certificate expired ${duration(-left)} ago` : `certificate expires in ${duration(left)}`;
    yield {
      ...subject,
      tone: "warn",
      state,
      reason: "renew it on the cluster; if it is pinned, `tapline probe` prints the new pin",
    };
  }
  // A receiver that only waits for its connection is no news.
  for (const link of cluster.links) yield* onLink(link, !ok && link.state === "waiting");
}

/** @param {Link} link @param {boolean} isExplained @returns {Generator<Finding>} */
function* onLink(link, isExplained) {
  const { name, tone, state, report } = link;
  const subject = { kind: "receiver", name };
  if (!isExplained && (tone === "bad" || tone === "warn")) {
    const isHeld = ["paused", "drained", "detached"].includes(state);
    const reason = link.reason ?? (isHeld ? "it takes no events until `tapline receiver resume`" : undefined);
    yield { ...subject, tone, state: link.label, reason };
  }
  if (report?.dead) {
    const reason = "counted since the gateway started; `tapline dead list` says why";
    yield { ...subject, tone: "warn", state: plural(report.dead, "dead letter"), reason };
  }
  if (report?.dropped) {
    const reason = 'counted since the gateway started; `qos = "BE"` drops events rather than slow the cluster';
    yield { ...subject, tone: "warn", state: `${count(report.dropped)} dropped`, reason };
  }
}

/** Problems, then warnings. The fabric leads, since its fault holds up all else. @param {Snapshot} snapshot @param {Cluster[]} clusters */
export function findingsOf({ health, status, now }, clusters) {
  const failing = health.filter(({ ok, kind }) => !ok && kind !== "connection" && kind !== "receiver");
  /** @type {Finding[]} */
  const findings = failing.map((line) => ({ ...line, tone: "bad" }));
  for (const cluster of clusters) findings.push(...onCluster(cluster, now));
  for (const group of status?.groups.filter((group) => isBehind(group, now)) ?? []) {
    if (failing.some((part) => groupOf(part) === group.name)) continue;
    const isRead = group.members > 0 || health.some((part) => groupOf(part) === group.name);
    const reason = isRead
      ? "its consumers are not keeping up; the fabric keeps what they have yet to acknowledge"
      : "it has no consumer on this gateway; start one, or end the group with `tapline group delete`";
    findings.push({ tone: "warn", kind: "group", name: group.name, state: `${age(group.oldest, now)} behind`, reason });
  }
  return findings.sort(worstFirst);
}
