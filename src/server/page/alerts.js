// What is wrong on the clusters right now: the channel `open_alerts`, if the gateway has one.

import { Failure } from "./api.js";
import { byId, el, note, patch, prose, table } from "./dom.js";
import { age, count } from "./format.js";
import { gist, line, severity } from "./message.js";

/** @import { Api } from "./api.js" */
/** @import { Channel, Message, Snapshot } from "./shapes.js" */

const CHANNEL = "open_alerts";
const MOST_ROWS = 200;
/** The channel comes whole, so a large one is read less often, and a huge one not at all. */
const REST_PER_ENTRY = 10;
const MOST_ENTRIES = 10_000;

/** @param {{kind: string, name: string}} part */
export const isOpenAlerts = ({ kind, name }) => kind === "channel" && name === CHANNEL;

export class Alerts {
  #dueAt = 0;

  /** @param {Api} api */
  constructor(api) {
    this.api = api;
    byId("alerts-panel").hidden = true;
  }

  /** @param {Snapshot} snapshot */
  async refresh({ health, status, now }) {
    const size = status?.parts.find(isOpenAlerts)?.gauges.size ?? 0;
    if (!health.some(isOpenAlerts)) byId("alerts-panel").hidden = true;
    else if (size > MOST_ENTRIES)
      show(note(...prose(`${count(size)} are too many to list here: see \`tapline channel\`.`)));
    else if (performance.now() >= this.#dueAt) await this.#read(now);
  }

  /** @param {number} now */
  async #read(now) {
    try {
      /** @type {Channel} */
      const channel = await this.api.get(`api/channels/${CHANNEL}`);
      this.#dueAt = performance.now() + channel.size * REST_PER_ENTRY;
      show(...list(channel, now));
    } catch (error) {
      if (!(error instanceof Failure) || error.endsLogin) throw error;
      if (error.isBeyondGrant) {
        this.#dueAt = Infinity;
        byId("alerts-panel").hidden = true;
      } else show(note(`They cannot be read: ${error.message}.`));
    }
  }
}

/** @param {Element[]} content */
function show(...content) {
  byId("alerts-panel").hidden = false;
  patch(byId("alerts"), ...content);
}

/** The worst first, and of those the newest. @param {Channel} channel @param {number} now */
function list({ entries }, now) {
  const alerts = Object.entries(entries).map(([key, value]) => {
    const isMessage = typeof value?.received_at === "string" && typeof value.seq === "number";
    /** @type {Message} */
    const message = isMessage ? value : { seq: 0, body: `${key}: ${line(value)}` };
    return { key, message, ...severity(message) };
  });
  if (alerts.length === 0) return [note("None.")];
  alerts.sort((a, b) => a.rank - b.rank || b.message.seq - a.message.seq);
  const rows = alerts
    .slice(0, MOST_ROWS)
    .map(({ key, message, badge }) => [
      badge,
      line(message.connection),
      el("span", { title: line(key) }, gist(message)),
      age(message.received_at, now),
    ]);
  const rest =
    alerts.length > MOST_ROWS ? [note(`${count(alerts.length - MOST_ROWS)} more, which are milder or older.`)] : [];
  return [table(["Severity", "Cluster", "Event", "#Age"], rows), ...rest];
}
