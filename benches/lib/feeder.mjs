// An AMQP-over-WebSocket source that is fast enough to time a bridge with: rhea's codec for the handshake, and
// transfers patched from templates. It takes any login.
import { execFileSync } from 'node:child_process';
import { X509Certificate } from 'node:crypto';
import { once } from 'node:events';
import { readFileSync } from 'node:fs';
import https from 'node:https';
import { createRequire } from 'node:module';
import { join } from 'node:path';
import rhea from 'rhea';
import { WebSocketServer } from 'ws';
import { emsMessage } from './events.mjs';
import { scratch } from './processes.mjs';

const frames = createRequire(import.meta.url)('rhea/lib/frames.js');

const MARK = Buffer.from([0x7a, 0x7b, 0x7c, 0x7d]);
const ID = 'id-000000000';
const FRAME_PAYLOAD = 60_000;
const BURST_BYTES = 200_000;

/** @typedef {{ bytes: Buffer, channels: number[], deliveryIds: number[], messageId: number }} Template */
/** @typedef {{ channel: number, sent: number, limit: number }} Link */

const tls = (() => {
  const dir = scratch();
  const [key, cert] = [join(dir, 'key.pem'), join(dir, 'cert.pem')];
  const options = ['-x509', '-newkey', 'rsa:2048', '-nodes', '-subj', '/CN=cluster', '-keyout', key, '-out', cert];
  execFileSync('openssl', ['req', ...options], { stdio: 'ignore' });
  return { key: readFileSync(key), cert: readFileSync(cert) };
})();

export const fingerprint = new X509Certificate(tls.cert).fingerprint256;

export class Feeder {
  /** @type {Link[]} */
  links = [];
  sent = 0;
  accepted = 0;
  port = 0;
  #offered = 0;
  #server = https.createServer(tls);
  #pump = () => {};
  #onAccepted = () => {};

  /** @param {{ size?: number, map?: boolean }} shape */
  constructor({ size = 600, map = false }) {
    const length = Math.ceil(Math.min(3000, 2e7 / size));
    this.templates = Array.from({ length }, (_, index) => template({ ...emsMessage(index, size, map), message_id: ID }));
  }

  async listen() {
    const sockets = new WebSocketServer({ server: this.#server, handleProtocols: () => 'amqp' });
    sockets.on('connection', (ws, { socket }) => this.#serve(ws, socket));
    await once(this.#server.listen(0, '127.0.0.1').unref(), 'listening');
    this.port = /** @type {import('node:net').AddressInfo} */ (this.#server.address()).port;
    return this;
  }

  /**
   * Sends this many more events, shared among the links, and resolves when all so far are accepted.
   * @param {number} count
   * @returns {Promise<void>}
   */
  offer(count) {
    this.#offered += count;
    this.#pump();
    return new Promise((resolve) => (this.#onAccepted = () => this.accepted === this.#offered && resolve()));
  }

  /**
   * @param {import('ws').WebSocket} ws
   * @param {import('node:net').Socket} socket
   */
  #serve(ws, socket) {
    /** @param {number} channel @param {any} performative */
    const send = (channel, performative) => ws.send(frames.write_frame(frames.amqp_frame(channel, performative.described())));
    /** @param {any} performative */
    const sasl = (performative) => ws.send(frames.write_frame(frames.sasl_frame(performative.described())));
    /** @type {Record<string, (frame: { channel: number, performative: any }) => void>} */
    const handlers = {
      on_sasl_init: () => sasl(frames.sasl_outcome({ code: 0 })),
      on_open: () => send(0, frames.open({ container_id: 'feeder' })),
      on_begin: ({ channel }) =>
        send(channel, frames.begin({ remote_channel: channel, next_outgoing_id: 0, incoming_window: 1e6, outgoing_window: 2e9 })),
      on_attach: ({ channel, performative: { name, source, target } }) => {
        this.links[channel] = { channel, sent: 0, limit: 0 };
        send(channel, frames.attach({ name, handle: 0, role: false, source, target, initial_delivery_count: 0 }));
      },
      on_flow: ({ channel, performative: flow }) => {
        if (flow.link_credit != null) this.links[channel].limit = (flow.delivery_count ?? 0) + flow.link_credit;
      },
      on_disposition: ({ performative: { first, last, state } }) => {
        if (state.descriptor.value !== 0x24) throw new Error(`delivery ${first} was not accepted`);
        this.accepted += (last ?? first) - first + 1;
        this.#onAccepted();
      },
      on_detach: ({ channel }) => send(channel, frames.detach({ handle: 0 })),
      on_end: ({ channel }) => send(channel, frames.end({})),
      on_close: () => send(0, frames.close({})),
    };

    let turn = 0;
    this.#pump = () => {
      for (let idle = 0; idle < this.links.length && this.sent < this.#offered && !socket.writableNeedDrain; ) {
        const link = this.links[turn++ % this.links.length];
        const most = Math.ceil(BURST_BYTES / this.templates[0].bytes.length);
        const count = Math.min(this.#offered - this.sent, link.limit - link.sent, most);
        idle = count > 0 ? 0 : idle + 1;
        if (count > 0) socket.write(this.#burst(link, count));
      }
    };
    socket.on('drain', this.#pump);
    ws.on('error', () => {});
    // Both bridges send whole frames in each WebSocket message.
    ws.on('message', (/** @type {Buffer} */ input) => {
      for (let at = 0; at < input.length; ) {
        const isHeader = input.toString('latin1', at, at + 4) === 'AMQP';
        const bytes = input.subarray(at, (at += isHeader ? 8 : input.readUInt32BE(at)));
        if (isHeader) {
          ws.send(bytes);
          if (bytes[4] === 3) sasl(frames.sasl_mechanisms({ sasl_server_mechanisms: ['PLAIN', 'ANONYMOUS'] }));
        } else {
          const frame = frames.read_frame(bytes);
          frame.performative?.dispatch(handlers, frame);
        }
      }
      this.#pump();
    });
  }

  /** @param {Link} link @param {number} count */
  #burst(link, count) {
    const picked = Array.from({ length: count }, (_, offset) => this.templates[(this.sent + offset) % this.templates.length]);
    const out = Buffer.concat(picked.map(({ bytes }) => bytes));
    let at = 0;
    for (const { bytes, channels, deliveryIds, messageId } of picked) {
      for (const place of channels) out.writeUInt16BE(link.channel, at + place);
      for (const place of deliveryIds) out.writeUInt32BE(link.sent, at + place);
      out.write(String(this.sent++).padStart(9, '0'), at + messageId, 'latin1');
      link.sent++;
      at += bytes.length;
    }
    return out;
  }
}

/**
 * A delivery's frames, each in its WebSocket frame, with the offsets of what differs between deliveries.
 * @param {import('rhea').Message} message
 * @returns {Template}
 */
function template(message) {
  const payload = rhea.message.encode(message);
  /** @type {[Buffer[], number[], number[]]} */
  const [parts, channels, deliveryIds] = [[], [], []];
  for (let [start, at] = [0, 0]; start < payload.length; start += FRAME_PAYLOAD) {
    const more = start + FRAME_PAYLOAD < payload.length;
    const transfer = frames.transfer({ handle: 0, delivery_id: MARK.readUInt32BE(), delivery_tag: MARK, message_format: 0, more });
    const frame = frames.write_frame(frames.amqp_frame(0, transfer.described(), payload.subarray(start, start + FRAME_PAYLOAD)));
    parts.push(Buffer.from([0x82, 126, frame.length >> 8, frame.length & 0xff]), frame);
    const id = frame.indexOf(MARK);
    channels.push(at + 4 + 6);
    deliveryIds.push(at + 4 + id, at + 4 + frame.indexOf(MARK, id + 4));
    at += 4 + frame.length;
  }
  const bytes = Buffer.concat(parts);
  return { bytes, channels, deliveryIds, messageId: bytes.indexOf(ID) + 3 };
}
