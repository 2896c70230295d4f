// The live tail's controls and rows.

import { arrowKeys, badge, byId, el, field, onSubmit, patch, prose } from "./dom.js";
import { Feed } from "./feed.js";
import { clock, plural } from "./format.js";
import { detail, gist, line, severity } from "./message.js";

/** @import { Tone } from "./dom.js" */
/** @import { State } from "./feed.js" */
/** @import { Message } from "./shapes.js" */

const MOST_ROWS = 300;
/** @type {Record<State, Tone>} */
const TONES = {
  live: "good",
  sampling: "warn",
  paused: "idle",
  stopped: "bad",
  connecting: "idle",
  disconnected: "bad",
};

const events = byId("events");
let skipped = 0;
/** The topics in use, as a shell takes them. */
let patterns = "";

export const feed = new Feed({
  messages: (messages) => add(messages.flatMap(rows)),
  skipped(first, last) {
    // Not all of those need have matched.
    skipped += last - first + 1;
    patch(
      byId("skipped"),
      `To keep up, this tail has skipped up to ${plural(skipped, "event")}. Narrow the topics or the filter.`,
    );
    add([
      gap(
        `Skipped up to ${plural(last - first + 1, "event")}: \`tapline replay ${patterns} --from ${first} --until ${last}\``,
      ),
    ]);
  },
  changed(state, error) {
    patch(byId("tail-state"), badge(TONES[state], state));
    patch(byId("tail-error"), error);
    patch(byId("pause"), feed.isPaused ? "Resume" : "Pause");
  },
});

/** Empties the tail, and follows these topics, if any. @param {string} topics */
export function resetTail(topics = "", filter = "") {
  [field("topics").value, field("filter").value, skipped] = [topics, filter, 0];
  const list = topics.split(/\s+/).filter(Boolean);
  patterns = list.map((pattern) => `'${pattern.replaceAll("'", "'\\''")}'`).join(" ");
  events.replaceChildren();
  patch(byId("skipped"));
  feed.select(topics ? { topics: list, filter: filter.trim() || null } : undefined);
}

/** @param {string} text */
const gap = (text) => el("p", { class: "gap warn" }, ...prose(text));

/** The row holds text alone, so the message, which may be large, is not kept. @param {Message} message */
function rows(message) {
  const { received_at: time, topic, loss_gap: lost } = message;
  const summary = el(
    "summary",
    { tabindex: "-1" },
    el("time", { class: "quiet", datetime: time, title: time }, clock(Date.parse(time))),
    el("span", {}, gist(message)),
    severity(message).badge,
    el("code", { class: "quiet" }, line(topic)),
  );
  const row = el("details", {}, summary, el("pre", {}, detail(message)));
  return lost > 0 ? [gap(`Up to ${plural(lost, "event")} missing: dropped, or no longer retained.`), row] : [row];
}

/** @param {Element[]} rows The oldest first. */
function add(rows) {
  events.prepend(...rows.reverse());
  while (events.childElementCount > MOST_ROWS) events.lastElementChild?.remove();
}

onSubmit("tail-form", () => resetTail(field("topics").value, field("filter").value));
byId("pause").addEventListener("click", () => feed.setPaused(!feed.isPaused));
arrowKeys(events, "summary");
// A row that someone has turned to must not be pushed off the list.
for (const type of ["focusin", "click"]) {
  events.addEventListener(type, ({ target }) => {
    if (target instanceof Element && target.closest("summary")) feed.setPaused(true);
  });
}
