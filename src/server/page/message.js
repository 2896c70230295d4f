// What to show of a message, whatever its sender put in it.

import { badge } from "./dom.js";

/** @import { Tone } from "./dom.js" */
/** @import { Message } from "./shapes.js" */

const LONGEST_LINE = 300;
const LONGEST_DETAIL = 20_000;

/** EMS's severities, from worst to mildest. @type {Map<string, Tone>} */
const SEVERITIES = new Map([
  ["emergency", "bad"],
  ["alert", "bad"],
  ["error", "warn"],
  ["notice", "idle"],
  ["informational", "idle"],
  ["debug", "idle"],
]);

const LONG_NUMBER = /[:,[]\s*-?(?:[\d.]{16}|[\d.]+e)/i;

/** Keeps every digit of a number that a double cannot hold, in browsers that are able to. @param {string} text */
export function parseExactly(text) {
  const raw = /** @type {{rawJSON?: (text: string) => unknown}} */ (JSON).rawJSON;
  if (!raw || !LONG_NUMBER.test(text)) return JSON.parse(text);
  /** @param {string} _ @param {unknown} value @param {{source: string}} [context] */
  const revive = (_, value, context) =>
    context && typeof value === "number" && String(value) !== context.source ? raw(context.source) : value;
  try {
    return JSON.parse(text, revive);
  } catch {
    // Reviving recurses, and a body can be nested deeper than the stack allows.
    return JSON.parse(text);
  }
}

/** @param {unknown} value */
function stringify(value, indent = 0) {
  try {
    return JSON.stringify(value, null, indent) ?? "";
  } catch {
    return "(nested too deeply to show)";
  }
}

/** Spells out the characters that would reorder the text around them. @param {string} text */
const defuse = (text) =>
  text.replace(/\p{Bidi_Control}/gu, (mark) => `\\u${mark.charCodeAt(0).toString(16).padStart(4, "0")}`);

/** Any value as one short line. @param {unknown} value */
export function line(value) {
  const text = typeof value === "string" ? value : stringify(value);
  return defuse(text.slice(0, LONGEST_LINE)).replace(/\p{Cc}+/gu, " ") + (text.length > LONGEST_LINE ? "…" : "");
}

/** @param {Message} message */
export const gist = ({ body }) => line(body?.log_message ?? body);

/** @param {Message} message */
export function detail(message) {
  const text = stringify(message, 2);
  const rest = text.length > LONGEST_DETAIL ? "\n… cut short; `tapline replay` prints all of it" : "";
  return defuse(text.slice(0, LONGEST_DETAIL)) + rest;
}

/** Its rank is 0 for the worst. @param {Message} message */
export function severity({ properties, body }) {
  const name = line(properties?.severity ?? body?.message?.severity).toLowerCase();
  const tone = SEVERITIES.get(name);
  return tone ? { rank: [...SEVERITIES.keys()].indexOf(name), badge: badge(tone, name) } : { rank: SEVERITIES.size };
}
