// A receiver written as for a cluster, run against a gateway. Usage: node rhea-client.mjs PORT ADMIN_TOKEN
import assert from 'node:assert/strict';
import { once } from 'node:events';
import { setTimeout as sleep } from 'node:timers/promises';
import rhea from 'rhea';
import WebSocket from 'ws';

const [port, token] = process.argv.slice(2);
const api = (path, body) =>
  fetch(`http://127.0.0.1:${port}/api/${path}`, { method: body ? 'POST' : 'GET', body, headers: { authorization: `Bearer ${token}` } });
const publish = async (...bodies) => {
  for (const body of bodies) assert.ok((await api('publish/ontap.east.a', JSON.stringify(body))).ok);
};
const groups = async () => (await (await api('groups')).json()).map(({ name }) => name);
const until = async (condition) => {
  while (!(await condition())) await sleep(20);
};

let largestMessage = 0;
class MeasuredSocket extends WebSocket {
  constructor(...settings) {
    super(...settings);
    this.on('message', (data) => (largestMessage = Math.max(largestMessage, data.byteLength)));
  }
}

const connection = rhea.create_container({ id: 'app' }).connect({
  reconnect: false,
  username: 'anyone',
  password: 'at all',
  idle_time_out: 1500,
  max_frame_size: 1024,
  connection_details: rhea.websocket_connect(MeasuredSocket)(`ws://127.0.0.1:${port}/ontapmsg`, ['AMQPWSB10'], { auth: 'reader:reader-secret' }),
});
connection.on('disconnected', () => assert.fail('disconnected'));

async function attach(source, options) {
  const receiver = connection.open_receiver({ source: { address: 'ontap.east.>', ...source }, ...options });
  const seen = [];
  receiver.on('message', ({ message, delivery }) => seen.push({ ...JSON.parse(message.body), delivery }));
  receiver.on('receiver_error', () => {});
  await once(receiver, 'receiver_open');
  return { receiver, seen, numbers: () => seen.map(({ n }) => n) };
}

// A selector is applied and echoed, and a filter of another kind is not echoed.
const odd = { other: rhea.types.wrap_described('x', 0x1234) };
const selective = await attach({ filter: { ...rhea.filter.selector('n > 1'), ...odd } });
assert.deepEqual(Object.keys(selective.receiver.source.filter), ['jms-selector']);
await publish({ n: 1 }, { n: 2, long: 'x'.repeat(5000) });
await until(() => selective.seen.length);
assert.deepEqual([selective.numbers(), selective.seen[0].long.length], [[2], 5000]);
assert.ok(largestMessage <= 1024, `a WebSocket message of ${largestMessage} bytes, over the max-frame-size`);

// Credit is kept to, and a drain sends the backlog before it gives up the rest.
const manual = await attach({}, { credit_window: 0 });
await publish({ n: 1 }, { n: 2 }, { n: 3 });
manual.receiver.add_credit(1);
await until(() => manual.seen.length);
await sleep(300);
assert.deepEqual(manual.numbers(), [1]);
manual.receiver.add_credit(10);
manual.receiver.drain_credit();
await once(manual.receiver, 'receiver_drained');
assert.deepEqual(manual.numbers(), [1, 2, 3]);

// A detach keeps a durable subscription with what it has not accepted, and a close deletes it.
const durably = () => attach({ durable: 2, expiry_policy: 'never' }, { name: 'work', autoaccept: false });
const first = await durably();
await publish({ n: 1 }, { n: 2 });
await until(() => first.seen.length === 2);
first.seen[0].delivery.accept();
await sleep(50);
first.receiver.detach();
await once(first.receiver, 'receiver_close');
await publish({ n: 3 });
const second = await durably();
await until(() => second.seen.length === 2);
second.seen[1].delivery.release();
await until(() => second.seen.length === 3);
assert.deepEqual([second.numbers(), await groups()], [[2, 3, 3], ['reader/app/work']]);
second.receiver.close();
await until(async () => (await groups()).length === 0);

// JMS unsubscribes by attaching with no source, and closing. That deletes the group, if there is one.
const third = await durably();
third.receiver.detach();
await once(third.receiver, 'receiver_close');
const sourceless = async () => {
  const receiver = connection.open_receiver({ name: 'work' });
  receiver.local.attach.source = null;
  receiver.on('receiver_error', () => {});
  await once(receiver, 'receiver_open');
  return receiver;
};
const known = await sourceless();
assert.equal(known.source.address, 'ontap.east.>');
known.close();
await once(known, 'receiver_close');
await until(async () => (await groups()).length === 0);
const unknown = await sourceless();
await until(() => unknown.error);
assert.equal(unknown.error.condition, 'amqp:not-found');

// A transaction is refused on its own link.
const coordinator = connection.open_sender({ name: 'txn' });
const capabilities = rhea.types.wrap_symbol('amqp:local-transactions');
coordinator.local.attach.target = rhea.types.wrap_described([capabilities], 0x30);
coordinator.on('sender_error', () => {});
await until(() => coordinator.error);
assert.equal(coordinator.error.condition, 'amqp:not-implemented');

// Refusals name their cause, and heartbeats keep the idle connection up.
for (const [source, condition] of [
  [{ address: 'ontap.>' }, 'amqp:unauthorized-access'],
  [{ filter: rhea.filter.selector('n ==') }, 'amqp:invalid-field'],
]) {
  const { receiver } = await attach(source);
  await until(() => receiver.error);
  assert.equal(receiver.error.condition, condition);
}
await sleep(4000);
assert.ok(connection.is_open());
console.log('all steps hold');
process.exit(0);
