// Builds and updates elements. A string given here always becomes text, never markup.

/** @typedef {Node | string | false | null | undefined} Child */
/** @typedef {"bad" | "warn" | "idle" | "good"} Tone */

/** From worst to best. @type {Tone[]} */
const TONES = ["bad", "warn", "idle", "good"];
const SVG_TAGS = ["svg", "path"];

/** @param {{tone: Tone}} a @param {{tone: Tone}} b */
export const worstFirst = (a, b) => TONES.indexOf(a.tone) - TONES.indexOf(b.tone);

/** @param {string} id */
export const byId = (id) => /** @type {HTMLElement} */ (document.getElementById(id));

/** @param {string} id */
export const field = (id) => /** @type {HTMLInputElement} */ (byId(id));

/** @param {Child[]} children */
const nodes = (children) =>
  children.flatMap((child) => (!child ? [] : typeof child === "string" ? new Text(child) : child));

/** @param {string} tag @param {Record<string, string>} attributes @param {Child[]} children */
export function el(tag, attributes, ...children) {
  const element = SVG_TAGS.includes(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...nodes(children));
  return element;
}

/** @param {Tone} tone @param {string} text */
export const badge = (tone, text) => el("span", { class: `state mark ${tone}` }, text);

/** @param {Child[]} children */
export const note = (...children) => el("p", { class: "note" }, ...children);

/** The gateway's messages put commands and keys between backticks. @param {string} text */
export const prose = (text) =>
  text.split(/`([^`]+)`/).map((piece, index) => (index % 2 ? el("code", {}, piece) : piece));

/**
 * @param {string[]} headings One that starts with `#` heads a column of numbers.
 * @param {(Child | Child[])[][]} rows
 */
export function table(headings, rows) {
  const align = (/** @type {number} */ column) => ({ class: headings[column].startsWith("#") ? "number" : "" });
  const head = headings.map((heading, column) => el("th", align(column), heading.replace("#", "")));
  const body = rows.map((row) => el("tr", {}, ...row.map((cell, column) => el("td", align(column), ...[cell].flat()))));
  return el("table", {}, el("thead", {}, el("tr", {}, ...head)), el("tbody", {}, ...body));
}

/**
 * Gives `parent` these children by changing only what differs, so that focus, scrolling and selected text survive.
 * @param {Element} parent @param {Child[]} children
 */
export function patch(parent, ...children) {
  const [present, wanted] = [[...parent.childNodes], nodes(children)];
  wanted.forEach((node, index) => {
    const old = present[index];
    if (!old) parent.append(node);
    else if (old.isEqualNode(node)) return;
    else if (old instanceof Element && node instanceof Element && old.tagName === node.tagName) {
      for (const name of old.getAttributeNames()) if (!node.hasAttribute(name)) old.removeAttribute(name);
      for (const { name, value } of node.attributes)
        if (old.getAttribute(name) !== value) old.setAttribute(name, value);
      patch(old, ...node.childNodes);
    } else old.replaceWith(node);
  });
  present.slice(wanted.length).forEach((old) => old.remove());
}

/**
 * Arrow keys move among a list's items, which Tab passes over.
 * @param {HTMLElement} list @param {"button" | "summary"} tag
 */
export function arrowKeys(list, tag) {
  list.addEventListener("keydown", (event) => {
    const items = [...list.querySelectorAll(tag)];
    const at = items.findIndex((item) => item === document.activeElement);
    /** @type {Record<string, number>} */
    const moves = {
      ArrowDown: at + 1,
      ArrowRight: at + 1,
      ArrowUp: at - 1,
      ArrowLeft: at - 1,
      Home: 0,
      End: items.length - 1,
    };
    const item = items[moves[event.key]];
    if (!item || event.altKey || event.metaKey) return;
    event.preventDefault();
    item.focus();
  });
}

/** @param {string} id A form's. @param {() => void} action */
export function onSubmit(id, action) {
  byId(id).addEventListener("submit", (event) => {
    event.preventDefault();
    action();
  });
}
