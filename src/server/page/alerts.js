// What is wrong on the clusters right now: the channel `open_alerts`, if the gateway has one.

import { Failure } from "./api.js";
import { byId, el, note, patch, prose, table } from "./dom.js";
import { age, count } from "./format.js";
import { gist, line, severity } from "./message.js";

/** @import { Api } from "./api.js" */
/** @import { Channel, Message, Snapshot } from "./shapes.js" */

const CHANNEL = "open_alerts";
const MOST_READ = 1000;
const MOST_ROWS = 200;
/** Each read leaves a line in the audit log. An admin's status tells of changes; other users can only ask. */
const LONGEST_REST = { admin: 60_000, user: 15_000 };

/** @param {{kind: string, name: string}} part */
export const isOpenAlerts = ({ kind, name }) => kind === "channel" && name === CHANNEL;

export class Alerts {
  /** @type {Channel | Failure | undefined} */
  #answer;
  #dueAt = 0;
  /** The channel's counters at the last read. */
  #counters = "";

  /** @param {Api} api */
  constructor(api) {
    this.api = api;
    byId("alerts-panel").hidden = true;
  }

  /** @param {Snapshot} snapshot */
  async refresh({ health, status, now }) {
    const counters = JSON.stringify(status?.parts.find(isOpenAlerts) ?? null);
    if (!health.some(isOpenAlerts)) [this.#answer, this.#dueAt] = [undefined, 0];
    else if (counters !== this.#counters || performance.now() >= this.#dueAt) {
      [this.#counters, this.#dueAt] = [counters, performance.now() + LONGEST_REST[status ? "admin" : "user"]];
      this.#answer = await this.#read();
    }
    const answer = this.#answer;
    byId("alerts-panel").hidden = !answer;
    if (answer instanceof Failure) patch(byId("alerts"), note(`They cannot be read: ${answer.message}.`));
    else if (answer) patch(byId("alerts"), ...list(answer, now));
  }

  /** @returns {Promise<Channel | Failure | undefined>} Nothing, for a user who may not read it. */
  async #read() {
    try {
      return await this.api.get(`api/channels/${CHANNEL}?order=newest&limit=${MOST_READ}`);
    } catch (error) {
      if (!(error instanceof Failure) || error.endsLogin) throw error;
      this.#dueAt = error.isBeyondGrant ? Infinity : 0;
      return error.isBeyondGrant ? undefined : error;
    }
  }
}

/** The worst first, and of those the newest. @param {Channel} channel @param {number} now */
function list({ size, entries }, now) {
  const alerts = Object.entries(entries).map(([key, value]) => {
    const isMessage = typeof value?.received_at === "string" && typeof value.seq === "number";
    /** @type {Message} */
    const message = isMessage ? { ...value, body: value.body ?? key } : { seq: 0, body: `${key}: ${line(value)}` };
    return { key, message, ...severity(message) };
  });
  if (size === 0) return [note("None.")];
  alerts.sort((a, b) => a.rank - b.rank || b.message.seq - a.message.seq);
  const rows = alerts
    .slice(0, MOST_ROWS)
    .map(({ key, message, badge }) => [
      badge,
      line(message.connection),
      el("span", { title: line(key) }, gist(message)),
      age(message.received_at, now),
    ]);
  const among = size > alerts.length ? ` of the newest ${count(alerts.length)}` : "";
  const extent = `${count(size)} are open. These are the worst ${count(rows.length)}${among}; \`tapline channel entries ${CHANNEL}\` prints all.`;
  return [size > rows.length && note(...prose(extent)), table(["Severity", "Cluster", "Event", "#Age"], rows)];
}
