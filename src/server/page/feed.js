// The tail's subscription to the relay.
//
// A browser cannot slow a WebSocket down. So once a second's allowance is spent, the feed unsubscribes, rests, and
// starts again near the newest event. The gateway then never sends the rest, and sequence numbers tell what was skipped.

import { parseExactly } from "./message.js";

/** @import { Login } from "./login.js" */
/** @import { Message } from "./shapes.js" */

/** @typedef {{topics: string[], filter: string | null}} Selection */
/** @typedef {"live" | "sampling" | "paused" | "stopped" | "connecting" | "disconnected"} State */
/**
 * @typedef {object} Listener
 * @property {(messages: Message[]) => void} messages
 * @property {(first: number, last: number) => void} skipped Sequence numbers, both included.
 * @property {(state: State, error: string) => void} changed
 */

const PERIOD = 1000;
const MESSAGES_A_PERIOD = 100;
const CHARACTERS_A_PERIOD = 4_000_000;
/** How far before the newest event a start, or a skip, lands. */
const LOOK_BACK = 50;
const LONGEST_RETRY_DELAY = 30_000;

export class Feed {
  /** @type {WebSocket | undefined} */
  #socket;
  #retry = { at: 0, delay: 0 };
  /** @type {Selection | undefined} */
  #selection;
  /** Frames for any other subscription are leftovers. */
  #id = 0;
  /** Each start asks first where the log ends, with a subscription that finishes at once. @type {"idle" | "asking" | "following"} */
  #step = "idle";
  /** The sequence number to go on from, or 0 for a fresh start. */
  #next = 0;
  #isFresh = true;
  #allowance = { until: 0, messages: 0, characters: 0 };
  #overran = false;
  #skippedAt = -Infinity;
  #error = "";
  /** @type {ReturnType<typeof setTimeout> | undefined} */
  #timer;
  isPaused = false;

  /** @param {Listener} listener */
  constructor(listener) {
    this.listener = listener;
  }

  /** A refused WebSocket does not say why, so the caller connects only with a login that has just been accepted. */
  get wantsConnection() {
    return !this.#socket && performance.now() >= this.#retry.at;
  }

  /** @param {Login} login */
  connect(login) {
    const delay = Math.min(LONGEST_RETRY_DELAY, 2 * this.#retry.delay + PERIOD);
    this.#retry = { at: performance.now() + delay, delay };
    try {
      this.#socket = new WebSocket(new URL("ws", location.href).href.replace(/^http/, "ws"), [
        "tapline",
        login.protocol,
      ]);
    } catch {
      return this.#fail("A browser cannot send this token on a WebSocket. Log in with a user and password.");
    }
    this.#report();
    this.#socket.onopen = () => this.#restart();
    this.#socket.onmessage = ({ data }) => this.#take(data);
    this.#socket.onclose = () => {
      this.#socket = undefined;
      this.#restart();
      if (delay > 4 * PERIOD)
        this.#fail("The WebSocket does not open. A proxy in front of the gateway must pass upgrades on.");
    };
  }

  disconnect() {
    if (this.#socket) this.#socket.onopen = this.#socket.onmessage = this.#socket.onclose = null;
    this.#socket?.close();
    [this.#socket, this.#retry] = [undefined, { at: 0, delay: 0 }];
    this.#restart();
  }

  /** @param {Selection | undefined} selection */
  select(selection) {
    [this.#selection, this.#next, this.#isFresh, this.#overran, this.#skippedAt] = [
      selection,
      0,
      true,
      false,
      -Infinity,
    ];
    this.#allowance.until = 0;
    this.setPaused(false);
  }

  /** The fabric keeps what comes meanwhile. @param {boolean} isPaused */
  setPaused(isPaused) {
    this.isPaused = isPaused;
    this.#restart();
  }

  get #isOpen() {
    return this.#socket?.readyState === WebSocket.OPEN;
  }

  /** @param {object} request */
  #send(request) {
    if (this.#isOpen) this.#socket?.send(JSON.stringify({ ...request, id: this.#id }));
  }

  #leave() {
    clearTimeout(this.#timer);
    if (this.#step === "following") this.#send({ op: "unsubscribe" });
    this.#step = "idle";
    this.#id += 1;
  }

  #restart() {
    this.#leave();
    this.#error = "";
    if (this.#isOpen && this.#selection && !this.isPaused) {
      this.#step = "asking";
      this.#send({ op: "subscribe", ...this.#selection, until: "now" });
    }
    this.#report();
  }

  /** @param {string} error */
  #fail(error) {
    this.#leave();
    this.#error = error;
    this.#report();
  }

  #report() {
    const flow = performance.now() - this.#skippedAt < 3 * PERIOD ? "sampling" : "live";
    const whenOpen = this.#error ? "stopped" : this.isPaused ? "paused" : flow;
    const whenShut = this.#socket ? "connecting" : "disconnected";
    this.listener.changed(this.#isOpen ? whenOpen : whenShut, this.#error);
  }

  /** @param {string} text */
  #take(text) {
    this.#retry = { at: 0, delay: 0 };
    // Much may be under way when the feed leaves, and is not worth parsing.
    if (this.#step !== "following" && text.startsWith('{"type":"messages"')) return;
    const frame = parseExactly(text);
    if (frame.id !== this.#id) return;
    if (frame.type === "error") {
      this.#fail(frame.error);
      if (frame.status === 429 || frame.status >= 500) this.#timer = setTimeout(() => this.#restart(), 5 * PERIOD);
    } else if (frame.type === "subscribed" && this.#step === "asking") this.#follow(frame.from);
    else if (frame.type === "messages") this.#pass(frame.messages, text.length);
  }

  /** @param {number} end The number that the next event will get. */
  #follow(end) {
    this.#leave();
    const recent = Math.max(1, end - LOOK_BACK);
    // A log that ends before our place is a new log.
    if (this.#next === 0 || this.#next > end) [this.#next, this.#isFresh] = [recent, true];
    else if (this.#overran && this.#next < recent) {
      this.listener.skipped(this.#next, recent - 1);
      [this.#next, this.#skippedAt] = [recent, performance.now()];
      this.#timer = setTimeout(() => this.#report(), 4 * PERIOD);
    }
    [this.#step, this.#overran] = ["following", false];
    this.#send({ op: "subscribe", ...this.#selection, from: this.#next });
    this.#report();
  }

  /** @param {Message[]} messages @param {number} characters */
  #pass(messages, characters) {
    const now = performance.now();
    if (now >= this.#allowance.until)
      this.#allowance = { until: now + PERIOD, messages: MESSAGES_A_PERIOD, characters: CHARACTERS_A_PERIOD };
    const taken = messages.slice(0, this.#allowance.messages);
    // Looking back may reach past what is retained, which is no loss to someone who has just come.
    if (this.#isFresh) taken[0].loss_gap = 0;
    [this.#next, this.#isFresh] = [taken[taken.length - 1].seq + 1, false];
    this.#allowance.messages -= taken.length;
    this.#allowance.characters -= characters;
    this.listener.messages(taken);
    if (this.#allowance.messages > 0 && this.#allowance.characters > 0) return;
    this.#leave();
    this.#overran = true;
    this.#timer = setTimeout(() => this.#restart(), this.#allowance.until - now);
    this.#allowance.until = 0;
  }
}
