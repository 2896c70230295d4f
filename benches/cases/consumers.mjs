// Out of a fabric that is already filled, and `pub` into it.
import { once } from 'node:events';
import { appendFileSync, readFileSync, writeFileSync } from 'node:fs';
import http from 'node:http';
import { join } from 'node:path';
import { emsMessage } from '../lib/events.mjs';
import { COUNT, bridge, relay, timed } from '../lib/measure.mjs';
import { Gateway, until } from '../lib/processes.mjs';
import { opensearch, rabbitmq } from '../lib/servers.mjs';

/** @typedef {import('../lib/measure.mjs').Setup} Setup */

/** @param {(gateway: Gateway, count: number) => Promise<unknown>} read @param {Setup} setup */
const consume = (read, setup = {}) => async () => {
  const { feeder, gateway, count } = await bridge(setup);
  await feeder.offer(count);
  return timed(gateway, count, () => read(gateway, count));
};

/** @param {string} line @param {Setup} [setup] */
const command = (line, setup) => consume((gateway, count) => gateway.expectLines(line.replace('COUNT', String(count)), count), setup);

/** Adds an output or a channel that starts at the beginning. @param {string} tables @param {Setup} [setup] */
const catchUp = (tables, setup) =>
  consume(async (gateway) => {
    appendFileSync(join(gateway.dir, 'tapline.toml'), tables);
    await gateway.expectLines('tapline reload', 1);
    await gateway.caughtUp();
  }, setup);

/** @param {string} keys @param {Setup} [setup] */
const output = (keys, setup) => catchUp(`[[output]]\nname = "o"\nfrom = "start"\n${keys}\n`, setup)();

/** @param {string} keys @param {number} count */
const webhook = (keys, count) => async () => {
  const server = http.createServer((request, response) => request.resume().on('end', () => response.end()));
  await once(server.listen(0, '127.0.0.1').unref(), 'listening');
  const { port } = /** @type {import('node:net').AddressInfo} */ (server.address());
  return output(`kind = "webhook"\nurl = "http://127.0.0.1:${port}"\n${keys}`, { count });
};

const REPLAY = `tapline replay 'ontap.>'`;
const GROUP = `tapline sub 'ontap.>' --group g --from start --count COUNT`;
const ALERTS = readFileSync(join(import.meta.dirname, '../../config/open-alerts.toml'), 'utf8');

/** @type {import('../lib/measure.mjs').Cases} */
export default {
  '`replay`': command(REPLAY),
  '`replay`, ten million': command(REPLAY, { count: 10 * COUNT }),
  '`replay`, 100 B': command(REPLAY, { size: 100 }),
  '`replay`, 16 KiB': command(REPLAY, { size: 16_384, count: 60_000 }),
  '`replay`, 1 MiB': command(REPLAY, { size: 1 << 20, count: 1000 }),
  '`replay`, map bodies': command(REPLAY, { map: true }),
  '`replay`, NATS': command(REPLAY, { onNats: true }),
  '`sub`': command(`tapline sub 'ontap.>' --from start --count COUNT`),
  '`sub --group`': command(GROUP),
  '`sub --group`, NATS': command(GROUP, { onNats: true }),
  '`/ws`, to Node': consume(async (gateway) => {
    const socket = await relay(gateway, { from: 'start', until: 'now' });
    await new Promise((resolve) => socket.on('message', (/** @type {Buffer} */ text) => text.subarray(0, 20).includes('finished') && resolve(0)));
  }),
  async '`/ontapmsg`, to a second gateway'() {
    const { feeder, gateway } = await bridge({ keys: '[[user]]\nname = "peer"\npassword = "peer"\nread = "ontap.>"' });
    const config = `[credentials.peer]\nusername = "peer"\npassword = "peer"\n[[connection]]\nname = "up"\ncredentials = "peer"
      url = "ws://${gateway.address}"\n[[receiver]]\nname = "mirror"\ntopic = "ontap.>"`;
    const mirror = await Gateway.start(config);
    await mirror.expectLines('tapline receiver pause mirror', 1);
    await feeder.offer(COUNT);
    await mirror.expectLines('tapline receiver resume mirror', 1);
    const accepted = async () => (await mirror.json('/api/status')).connections[0].receivers[0].accepted;
    return timed(gateway, COUNT, () => until('the mirror', async () => (await accepted()) === COUNT));
  },
  async '`pub`'() {
    const gateway = await Gateway.start('');
    writeFileSync(join(gateway.dir, 'lines'), [...Array(2000).keys()].map((index) => `${emsMessage(index, 600, false).body}\n`).join('').repeat(250));
    return timed(gateway, 500_000, () => gateway.expectLines('tapline pub a <lines', 0));
  },
  'output, `file`': () => output('kind = "file"\ndir = "out"'),
  'output, `webhook`': webhook('', 30_000),
  'output, `webhook` in batches of 500': webhook('batch = 500', COUNT),
  'output, `webhook` in batches, from a template': webhook(`batch = 500\nbody = '{"text": "{{ connection }}: {{ message.name }}"}'`, COUNT / 4),
  'output, `amqp`': async () => output(`kind = "amqp"\nurl = "${await rabbitmq()}"\naddress = "/queues/bench"`, { count: 200_000 }),
  'output, `elasticsearch`': async () => output(`kind = "elasticsearch"\nurl = "${await opensearch()}"`, { count: 100_000 }),
  'channel, `open_alerts`': catchUp(ALERTS),
  'channel, `open_alerts`, NATS': catchUp(ALERTS, { onNats: true }),
};
