// From the cluster into the fabric.
import { setTimeout as sleep } from 'node:timers/promises';
import { rounded } from '../lib/chart.mjs';
import { COUNT, bridge, relay, spread, timed } from '../lib/measure.mjs';
import { Gateway, until } from '../lib/processes.mjs';

/** @typedef {import('../lib/measure.mjs').Setup} Setup */

/** @param {Setup} setup */
const ingest = (setup) => async () => {
  const { feeder, gateway, count } = await bridge(setup);
  return timed(gateway, count, () => feeder.offer(count));
};

/** @param {Gateway} gateway */
const age = (gateway) => ({ time: `${rounded(performance.now() - gateway.spawnedAt)} ms` });

/** @param {number} stored */
const startUp = (stored) => async () => {
  const { feeder, gateway } = await bridge({});
  await feeder.offer(stored);
  await gateway.stop();
  return age(await Gateway.start('', gateway.dir));
};

/** Until all are attached. @param {number} receivers */
const attaching = (receivers) => async () => age((await bridge({ receivers })).gateway);

/** From the cluster's send to a subscriber's receipt. @param {number} rate @param {Setup} setup */
const latency = (rate, setup) => async () => {
  const { feeder, gateway, count } = await bridge(setup);
  /** @type {[number[], number[]]} */
  const [sentAt, delays] = [[], []];
  (await relay(gateway, {})).on('message', (text) => {
    const now = performance.now();
    for (let left = JSON.parse(String(text)).messages.length; left > 0; left--) delays.push(now - sentAt[delays.length]);
  });
  for (const began = performance.now(); sentAt.length < count; await sleep(1)) {
    while (sentAt.length < Math.min(count, ((performance.now() - began) / 1000) * rate)) {
      sentAt.push(performance.now());
      feeder.offer(1);
    }
  }
  await until('the last event', () => delays.length === count);
  return spread(delays);
};

const ON_BODY = `where = "message.name <> 'x' AND parameters.object_uuid IS NOT NULL"`;

/** @type {import('../lib/measure.mjs').Cases} */
export default {
  'ingest, `GD`': ingest({}),
  'ingest, `GC`': ingest({ keys: 'qos = "GC"' }),
  'ingest, `BE`': ingest({ keys: 'qos = "BE"' }),
  'ingest, 100 B': ingest({ size: 100 }),
  'ingest, 16 KiB': ingest({ size: 16_384, count: 60_000 }),
  'ingest, 1 MiB': ingest({ size: 1 << 20, count: 1000 }),
  'ingest, map bodies': ingest({ map: true }),
  'ingest, 100 receivers': ingest({ receivers: 100 }),
  'ingest, 1,000 receivers': ingest({ receivers: 1000 }),
  'ingest, credit 10': ingest({ keys: 'credit = 10', count: 50_000 }),
  'ingest, credit 10,000': ingest({ keys: 'credit = 10000' }),
  'ingest, filter on properties': ingest({ keys: `where = "severity <> 'debug' AND index >= 0"` }),
  'ingest, filter on the body': ingest({ keys: ON_BODY }),
  'ingest, filter on map bodies': ingest({ map: true, keys: ON_BODY }),
  async 'ingest, 100 live subscribers'() {
    const { feeder, gateway } = await bridge({});
    for (let number = 0; number < 100; number++) gateway.shell(`exec tapline sub 'ontap.>' >/dev/null`);
    await until('the subscribers', () => gateway.said.split('action="login"').length > 100);
    return timed(gateway, COUNT, () => feeder.offer(COUNT));
  },
  async 'ingest, ten million stored'() {
    const { feeder, gateway } = await bridge({});
    await feeder.offer(10 * COUNT);
    return timed(gateway, COUNT, () => feeder.offer(COUNT));
  },
  'ingest, at `max_size`': ingest({ keys: '[fabric]\nmax_size = "64MiB"' }),
  'ingest, NATS': ingest({ onNats: true }),
  'ingest, NATS, 100 B': ingest({ onNats: true, size: 100 }),
  'ingest, NATS, 16 KiB': ingest({ onNats: true, size: 16_384, count: 30_000 }),
  'ingest, NATS, 1,000 receivers': ingest({ onNats: true, receivers: 1000 }),
  'ingest, NATS, credit 10': ingest({ onNats: true, keys: 'credit = 10', count: 100_000 }),
  'start-up, empty': startUp(1),
  'start-up, one million stored': startUp(COUNT),
  'start-up, ten million stored': startUp(10 * COUNT),
  'start-up, 1,000 receivers': attaching(1000),
  'start-up, 10,000 receivers': attaching(10_000),
  'latency, 10 a second': latency(10, { count: 100 }),
  'latency, 1,000 a second': latency(1000, { count: 5000 }),
  'latency, NATS, 10 a second': latency(10, { onNats: true, count: 100 }),
  'latency, NATS, 1,000 a second': latency(1000, { onNats: true, count: 5000 }),
};
