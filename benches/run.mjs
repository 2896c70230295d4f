// Times each feature through the interface that users call, and prints a Markdown table.
// From the project's root, after `cargo build --release` and `npm ci`: node benches/run.mjs [PART-OF-A-NAME…]
import { once } from 'node:events';
import { readFileSync, writeFileSync } from 'node:fs';
import http from 'node:http';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import WebSocket from 'ws';
import { emsMessage } from './lib/events.mjs';
import { Feeder, fingerprint } from './lib/feeder.mjs';
import { Gateway, Process, nats, stopAll, until } from './lib/processes.mjs';

const COUNT = 1_000_000;

/** @typedef {{ size?: number, map?: boolean, count?: number, onNats?: boolean, receivers?: number, keys?: string }} Setup */

/** @param {Setup} setup */
async function bridge({ size, map, onNats, receivers = 1, keys = '' }) {
  const feeder = await new Feeder({ size, map }).listen();
  const fabric = onNats ? `[fabric]\nkind = "nats"\nservers = "nats://127.0.0.1:${await nats()}"\n` : '';
  const connection = `[[connection]]\nname = "east"\nhost = "127.0.0.1:${feeder.port}"\ntls.fingerprint = "${fingerprint}"\n`;
  const receiver = (/** @type {number} */ number) =>
    `[[receiver]]\nname = "r${number}"\ntopic = "ontap.ems"\npublish = "ontap.{connection}.{severity}"\n${keys}\n`;
  const gateway = await Gateway.start(fabric + connection + [...Array(receivers).keys()].map(receiver).join(''));
  return { feeder, gateway };
}

/**
 * The rate of some work, and what it costs one process.
 * @param {Process} worker @param {number} count @param {() => Promise<unknown>} work
 */
async function timed(worker, count, work) {
  const [began, cpu] = [performance.now(), worker.cpuSeconds];
  await work();
  const rate = Number((count / ((performance.now() - began) / 1000)).toPrecision(3)).toLocaleString('en');
  return `${rate} | ${Number((((worker.cpuSeconds - cpu) / count) * 1e6).toPrecision(3))} | ${worker.peakMegabytes.toFixed(0)}`;
}

/** @param {Setup} setup */
const ingest = (setup) => async () => {
  const [{ feeder, gateway }, count] = [await bridge(setup), setup.count ?? COUNT];
  return timed(gateway, count, () => feeder.offer(count));
};

/** @param {number} size @param {number} count */
const baseline = (size, count) => async () => {
  const feeder = await new Feeder({ size }).listen();
  const node = new Process('node', [join(import.meta.dirname, 'lib/baseline.mjs'), String(feeder.port), String(await nats())]);
  await feeder.offer(1);
  return timed(node, count, () => feeder.offer(count));
};

/**
 * Fills a fabric, then times a way of reading all of it.
 * @param {(gateway: Gateway, count: number) => Promise<unknown>} read @param {Setup} setup
 */
const consume = (read, setup = {}) => async () => {
  const [{ feeder, gateway }, count] = [await bridge(setup), setup.count ?? COUNT];
  await feeder.offer(count);
  return timed(gateway, count, () => read(gateway, count));
};

/** @param {string} line @param {Setup} [setup] */
const command = (line, setup) => consume((gateway, count) => gateway.expectLines(line.replace('COUNT', String(count)), count), setup);

/** Adds an output or a channel that starts at the beginning, and waits for it to catch up. @param {string} tables */
const catchUp = (tables) => async (/** @type {Gateway} */ gateway) => {
  writeFileSync(join(gateway.dir, 'tapline.toml'), tables, { flag: 'a' });
  await gateway.expectLines('tapline reload', 1);
  await until('no lag', async () => (await (await gateway.get('/api/groups')).json())[0]?.lag === 0);
};

/** @param {string} keys */
const output = (keys) => catchUp(`[[output]]\nname = "o"\nfrom = "start"\n${keys}\n`);

/** @param {Gateway} gateway @param {object} keys */
async function relay(gateway, keys) {
  const socket = new WebSocket(`ws://${gateway.address}/ws`, { headers: gateway.headers, skipUTF8Validation: true }).on('error', () => {});
  await once(socket, 'open');
  socket.send(JSON.stringify({ op: 'subscribe', topics: 'ontap.>', ...keys }));
  await once(socket, 'message');
  return socket;
}

/** From the cluster's send to a subscriber's receipt. @param {number} rate @param {number} count */
const latency = (rate, count) => async () => {
  const { feeder, gateway } = await bridge({});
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
  const [median, tail] = [0.5, 0.99].map((share) => delays.sort((a, b) => a - b)[Math.floor(count * share)].toFixed(2));
  return `median ${median} ms, 99% within ${tail} ms | |`;
};

const REPLAY = `tapline replay 'ontap.>'`;
const GROUP = `tapline sub 'ontap.>' --group g --from start --count COUNT`;
const { AMQP_URL, ELASTICSEARCH_URL } = process.env;

/** @type {Record<string, '' | undefined | (() => Promise<string>)>} */
const cases = {
  'Node baseline': baseline(600, 200_000),
  'Node baseline, 16 KiB': baseline(16_384, 30_000),
  'ingest, `GD`': ingest({}),
  'ingest, `GC`': ingest({ keys: 'qos = "GC"' }),
  'ingest, `BE`': ingest({ keys: 'qos = "BE"' }),
  'ingest, 100 B': ingest({ size: 100 }),
  'ingest, 16 KiB': ingest({ size: 16_384, count: 60_000 }),
  'ingest, 1 MiB': ingest({ size: 1 << 20, count: 1000 }),
  'ingest, map bodies': ingest({ map: true }),
  'ingest, 1,000 receivers': ingest({ receivers: 1000 }),
  'ingest, credit 10': ingest({ keys: 'credit = 10', count: 50_000 }),
  'ingest, credit 10,000': ingest({ keys: 'credit = 10000' }),
  'ingest, filter on properties': ingest({ keys: `where = "severity <> 'debug' AND index >= 0"` }),
  'ingest, filter on the body': ingest({ keys: `where = "message.name <> 'x' AND CAST(parameters.percent_full_blocks AS INTEGER) >= 0"` }),
  'ingest, filter on map bodies': ingest({ map: true, keys: `where = "message.name <> 'x' AND parameters.object_uuid IS NOT NULL"` }),
  async 'ingest, 100 live subscribers'() {
    const { feeder, gateway } = await bridge({});
    for (let number = 0; number < 100; number++) gateway.shell(`exec tapline sub 'ontap.>' >/dev/null`);
    await until('the subscribers', () => gateway.said.split('action="login"').length > 100);
    return timed(gateway, COUNT, () => feeder.offer(COUNT));
  },
  async 'ingest, ten million stored'() {
    const { feeder, gateway } = await bridge({});
    await feeder.offer(10 * COUNT);
    const figures = await timed(gateway, COUNT, () => feeder.offer(COUNT));
    await gateway.stop();
    const began = performance.now();
    await Gateway.start('', gateway.dir);
    return `${figures} |\n| start-up, on that store | ${(performance.now() - began).toFixed(0)} ms | |`;
  },
  'ingest, NATS': ingest({ onNats: true, count: 400_000 }),
  'ingest, NATS, 16 KiB': ingest({ onNats: true, size: 16_384, count: 30_000 }),
  '`replay`': command(REPLAY),
  '`replay`, 16 KiB': command(REPLAY, { size: 16_384, count: 60_000 }),
  '`replay`, map bodies': command(REPLAY, { map: true }),
  '`replay`, NATS': command(REPLAY, { onNats: true, count: 300_000 }),
  '`sub`': command(`tapline sub 'ontap.>' --from start --count COUNT`),
  '`sub --group`': command(GROUP),
  '`sub --group`, NATS': command(GROUP, { onNats: true, count: 300_000 }),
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
    const accepted = async () => (await (await mirror.get('/api/status')).json()).connections[0].receivers[0].accepted;
    return timed(gateway, COUNT, () => until('the mirror', async () => (await accepted()) === COUNT));
  },
  async '`pub`'() {
    const gateway = await Gateway.start('');
    writeFileSync(join(gateway.dir, 'lines'), [...Array(2000).keys()].map((index) => `${emsMessage(index, 600, false).body}\n`).join('').repeat(250));
    return timed(gateway, 500_000, () => gateway.expectLines('tapline pub a <lines', 0));
  },
  'output, `file`': consume(output('kind = "file"\ndir = "out"')),
  async 'output, `webhook` in batches of 500'() {
    const server = http.createServer((request, response) => request.resume().on('end', () => response.end()));
    await once(server.listen(0, '127.0.0.1').unref(), 'listening');
    const { port } = /** @type {import('node:net').AddressInfo} */ (server.address());
    return consume(output(`kind = "webhook"\nbatch = 500\nurl = "http://127.0.0.1:${port}"`))();
  },
  'output, `amqp`': AMQP_URL && consume(output(`kind = "amqp"\nurl = "${AMQP_URL}"\naddress = "/queues/bench"`), { count: 200_000 }),
  'output, `elasticsearch`': ELASTICSEARCH_URL && consume(output(`kind = "elasticsearch"\nurl = "${ELASTICSEARCH_URL}"`), { count: 100_000 }),
  'channel, `open_alerts`': consume(catchUp(readFileSync('config/open-alerts.toml', 'utf8'))),
  'latency, 10 a second': latency(10, 100),
  'latency, 1,000 a second': latency(1000, 5000),
};

const wanted = process.argv.slice(2);
console.log('| | messages a second | µs of CPU each | peak MB |\n|---|---|---|---|');
for (const [name, run] of Object.entries(cases)) {
  if (run && (!wanted.length || wanted.some((part) => name.includes(part)))) {
    console.log(`| ${name} | ${await run()} |`);
    await stopAll();
  }
}
process.exit(0);
