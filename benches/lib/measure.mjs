// What the cases share: a gateway behind a feeder, and the clock.
import { once } from 'node:events';
import WebSocket from 'ws';
import { Feeder, fingerprint } from './feeder.mjs';
import { Gateway } from './processes.mjs';
import { nats } from './servers.mjs';

export const COUNT = 1_000_000;

/** @typedef {{ size?: number, map?: boolean, count?: number, onNats?: boolean, receivers?: number, keys?: string }} Setup */
/** @typedef {{ rate: number, cpu?: number, megabytes?: number } | { time: string }} Figures */
/** @typedef {Record<string, () => Promise<Figures>>} Cases */

/** `keys` go in each receiver's table, and may start further tables. @param {Setup} setup */
export async function bridge({ size, map, onNats, receivers = 1, keys = '', count = onNats ? COUNT / 2 : COUNT }) {
  const [feeder, server] = [await new Feeder({ size, map }).listen(), onNats ? await nats() : undefined];
  const fabric = server ? `[fabric]\nkind = "nats"\nservers = "nats://127.0.0.1:${server.port}"\n` : '';
  const connection = `[[connection]]\nname = "east"\nhost = "127.0.0.1:${feeder.port}"\ntls.fingerprint = "${fingerprint}"\n`;
  const receiver = (/** @type {number} */ number) =>
    `[[receiver]]\nname = "r${number}"\ntopic = "ontap.ems"\npublish = "ontap.{connection}.{severity}"\n${keys}\n`;
  const gateway = await Gateway.start(fabric + connection + [...Array(receivers).keys()].map(receiver).join(''));
  return { feeder, gateway, count, natsPort: server?.port };
}

/**
 * The rate of some work, and what it costs one process.
 * @param {import('./processes.mjs').Process | null} worker @param {number} count @param {() => unknown} work
 * @returns {Promise<Figures>}
 */
export async function timed(worker, count, work) {
  const [began, cpu] = [performance.now(), worker?.cpuSeconds ?? 0];
  await work();
  const rate = count / ((performance.now() - began) / 1000);
  return worker ? { rate, cpu: ((worker.cpuSeconds - cpu) / count) * 1e6, megabytes: worker.peakMegabytes } : { rate };
}

/** @param {number[]} milliseconds @returns {Figures} */
export function spread(milliseconds) {
  const sorted = milliseconds.toSorted((a, b) => a - b);
  const [median, tail] = [0.5, 0.99].map((share) => sorted[Math.floor(sorted.length * share)].toFixed(2));
  return { time: `median ${median} ms, 99% within ${tail} ms` };
}

/** A subscription on the JSON relay. @param {Gateway} gateway @param {object} keys */
export async function relay(gateway, keys) {
  const options = { headers: gateway.headers, skipUTF8Validation: true };
  const socket = new WebSocket(`ws://${gateway.address}/ws`, options).on('error', () => {});
  await once(socket, 'open');
  socket.send(JSON.stringify({ op: 'subscribe', topics: 'ontap.>', ...keys }));
  await once(socket, 'message');
  return socket;
}
