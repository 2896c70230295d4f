// Work groups, outputs and channels, with their lag.

import { badge, byId, el, patch, table, worstFirst } from "./dom.js";
import { groupOf, isBehind } from "./findings.js";
import { age, count, plural, tally } from "./format.js";

/** @import { Tone } from "./dom.js" */
/** @import { Group, Health, Snapshot } from "./shapes.js" */

/** @typedef {{tone: Tone, state: string, name: string, facts: string[], group?: Group}} Consumer */

/** An output, or a channel with rules, is a group too. @param {Health} line @param {Snapshot} snapshot @returns {Consumer} */
function fromPart({ kind, name, ok, state }, { status, now }) {
  const part = status?.parts.find((part) => part.kind === kind && part.name === name);
  const group = status?.groups.find((group) => group.name === groupOf({ kind, name }));
  const facts = [kind, ...tally({ keys: part?.gauges.size ?? 0, ...part?.counters })];
  if (ok && group && isBehind(group, now)) return { tone: "warn", state: "behind", name, facts, group };
  if (ok && part?.gauges.active === 0) return { tone: "idle", state: "standby", name, facts, group };
  return { tone: ok ? "good" : "bad", state, name, facts, group };
}

/** @param {Group} group @param {number} now @returns {Consumer} */
function fromGroup(group, now) {
  const tone = isBehind(group, now) ? "warn" : group.members ? "good" : "idle";
  const state = tone === "warn" ? "behind" : plural(group.members, "member");
  return { tone, state, name: group.name, facts: ["group", group.patterns.join(" ")], group };
}

/** @param {Snapshot} snapshot */
export function showConsumers(snapshot) {
  const { health, status, now } = snapshot;
  const parts = health
    .filter(({ kind }) => kind === "output" || kind === "channel")
    .map((line) => fromPart(line, snapshot));
  const groups = status?.groups.filter((group) => !parts.some((part) => part.group === group)) ?? [];
  const consumers = [...parts, ...groups.map((group) => fromGroup(group, now))].sort(worstFirst);
  const rows = consumers.map(({ tone, state, name, facts, group }) => [
    [name, el("small", {}, facts.join(" · "))],
    badge(tone, state),
    ...(status ? [group ? count(group.lag) : "–", age(group?.oldest, now)] : []),
  ]);
  byId("consumers-panel").hidden = rows.length === 0;
  patch(byId("consumers"), table(["Name", "State", ...(status ? ["#Lag", "#Oldest waiting"] : [])], rows));
}
