// What to hold the gateway against: a script of one's own, and the disk and NATS with no gateway in the way.
import { once } from 'node:events';
import { fsyncSync, openSync, writeSync } from 'node:fs';
import { connect as dial } from 'node:net';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { jetstreamManager } from '@nats-io/jetstream';
import { connect } from '@nats-io/transport-node';
import { Feeder } from '../lib/feeder.mjs';
import { bridge, spread, timed } from '../lib/measure.mjs';
import { Process, scratch } from '../lib/processes.mjs';
import { nats } from '../lib/servers.mjs';

/** The default credit. */
const WINDOW = 1000;
const STEP = WINDOW / 4;

/** @param {number} size @param {number} count */
const baseline = (size, count) => async () => {
  const [feeder, { port }] = [await new Feeder({ size }).listen(), await nats()];
  const node = new Process('node', [join(import.meta.dirname, '../lib/baseline.mjs'), String(feeder.port), String(port)]);
  await feeder.offer(1);
  return timed(node, count, () => feeder.offer(count));
};

/** Appends half a window of messages at a time, and syncs. @param {number} size @param {number} count */
const disk = (size, count) => async () => {
  const [file, { templates }] = [openSync(join(scratch(), 'log'), 'a'), new Feeder({ size })];
  const batch = Buffer.concat(templates.slice(0, WINDOW / 2).map(({ bytes }) => bytes));
  return timed(null, count, () => {
    for (let done = 0; done < count; done += WINDOW / 2) {
      writeSync(file, batch);
      fsyncSync(file);
    }
  });
};

/** Records that a gateway has stored, as the protocol's bytes, each with where its id is. @param {number} size */
async function records(size) {
  const { feeder, gateway, natsPort } = await bridge({ size, onNats: true });
  await feeder.offer(STEP + 10);
  const client = await connect({ servers: `127.0.0.1:${natsPort}` });
  const { streams } = await jetstreamManager(client);
  const [parts, ids] = [/** @type {Buffer[]} */ ([]), /** @type {number[]} */ ([])];
  for (let [seq, at] = [10, 0]; ids.length < STEP; seq++) {
    const { subject = '', header, data = new Uint8Array() } = (await streams.getMessage('TAPLINE', { seq })) ?? {};
    const headers = Buffer.from(String(header));
    const line = `HPUB ${subject} _INBOX.a.${seq} ${headers.length} ${headers.length + data.length}\r\n`;
    const record = Buffer.concat([Buffer.from(line), headers, data, Buffer.from('\r\n')]);
    parts.push(record);
    ids.push(at + record.indexOf('Nats-Msg-Id: ') + 'Nats-Msg-Id: '.length);
    at += record.length;
  }
  await Promise.all([client.close(), gateway.stop()]);
  return { bytes: Buffer.concat(parts), ids, port: Number(natsPort) };
}

/** Writes ready-made records to the socket, and only counts the confirmations. @param {number} size @param {number} count */
const natsAlone = (size, count) => async () => {
  const { bytes, ids, port } = await records(size);
  const steps = Array.from({ length: count / STEP }, (_, step) => {
    const copy = Buffer.from(bytes);
    for (const at of ids) copy.write(String(step).padStart(8, '0'), at, 'latin1');
    return copy;
  });
  const socket = dial(port, '127.0.0.1').setNoDelay().on('error', () => {});
  await once(socket, 'data');
  socket.write('CONNECT {"headers":true,"verbose":false}\r\nSUB _INBOX.a.* 1\r\n');
  let [sent, confirmed] = [0, 0];
  return timed(null, count, async () => {
    while (confirmed < count) {
      for (; sent < count && sent - confirmed + STEP <= WINDOW; sent += STEP) socket.write(steps[sent / STEP]);
      const [replies] = await once(socket, 'data');
      if (replies.includes('error') || replies.includes('duplicate')) throw new Error(String(replies));
      for (let at = replies.indexOf('}'); at >= 0; at = replies.indexOf('}', at + 1)) confirmed++;
    }
  });
};

/** @type {import('../lib/measure.mjs').Cases} */
export default {
  'Node baseline': baseline(600, 200_000),
  'Node baseline, 16 KiB': baseline(16_384, 30_000),
  'the disk alone': disk(600, 1_000_000),
  'the disk alone, 16 KiB': disk(16_384, 60_000),
  async 'the disk alone, ten syncs a second'() {
    const [file, delays] = [openSync(join(scratch(), 'log'), 'a'), /** @type {number[]} */ ([])];
    for (; delays.length < 50; await sleep(100)) {
      const began = performance.now();
      writeSync(file, Buffer.alloc(800));
      fsyncSync(file);
      delays.push(performance.now() - began);
    }
    return spread(delays);
  },
  'NATS alone': natsAlone(600, 500_000),
  'NATS alone, 16 KiB': natsAlone(16_384, 30_000),
};
