// Channels beside the intake, and through the API.
import { bridge, spread, timed } from '../lib/measure.mjs';
import { Gateway } from '../lib/processes.mjs';

const BULK = 10_000;

/** Two events in five change one of 600 keys. */
const RULES = `[[channel]]\nname = "c"\ntopics = "ontap.>"\n[[channel.rule]]\nkey = "{parameters.object_uuid}"
  set_when = "message.name = 'LUN.offline'"\nunset_when = "message.name = 'LUN.online'"`;

/** @param {boolean} onNats */
const withRules = (onNats) => async () => {
  const { feeder, gateway, count } = await bridge({ onNats, keys: RULES });
  return timed(gateway, count, () => feeder.offer(count).then(() => gateway.caughtUp()));
};

/** @param {Gateway} gateway @param {number} keys */
async function fill(gateway, keys) {
  for (let start = 0; start < keys; start += BULK) {
    const values = Array.from({ length: Math.min(BULK, keys) }, (_, offset) => ({ n: start + offset, state: 'offline' }));
    await gateway.json('/api/channels/c/keys?by=n', { method: 'POST', body: JSON.stringify(values) });
  }
}

const start = () => Gateway.start('[[channel]]\nname = "c"\nmax_keys = 1000000');

/** @param {number} keys */
const setAll = (keys) => async () => {
  const gateway = await start();
  return timed(gateway, keys, () => fill(gateway, keys));
};

/** One request at a time. @param {number} keys @param {RequestInit} [options] */
const oneKey = (keys, options) => async () => {
  const [gateway, delays] = [await start(), /** @type {number[]} */ ([])];
  await fill(gateway, keys);
  while (delays.length < 2000) {
    const began = performance.now();
    await gateway.json(`/api/channels/c/keys/${(delays.length * 7919) % keys}`, options);
    delays.push(performance.now() - began);
  }
  return spread(delays);
};

/** @type {import('../lib/measure.mjs').Cases} */
export default {
  'channel, rules beside the intake': withRules(false),
  'channel, rules beside the intake, NATS': withRules(true),
  'channel, setting 100,000 keys': setAll(100_000),
  'channel, setting a million keys': setAll(1_000_000),
  'channel, get among 1,000 keys': oneKey(1000),
  'channel, get among a million keys': oneKey(1_000_000),
  'channel, set among a million keys': oneKey(1_000_000, { method: 'PUT', body: '1' }),
};
