// The baseline: the bridge that a careful user of rhea would write, tuned. It accepts an event once JetStream has
// confirmed it, with at most 1000 in flight. Usage: node baseline.mjs CLUSTER_PORT NATS_PORT
import { jetstream, jetstreamManager } from '@nats-io/jetstream';
import { connect, headers } from '@nats-io/transport-node';
import rhea from 'rhea';
import WebSocket from 'ws';

const WINDOW = 1000;
const [clusterPort, natsPort] = process.argv.slice(2);
Error.stackTraceLimit = 0; // The NATS client builds an Error for each request, which halves its speed.

const nats = await connect({ servers: `127.0.0.1:${natsPort}`, noAsyncTraces: true });
await (await jetstreamManager(nats)).streams.add({ name: 'TAPLINE', subjects: ['ontap.>'] });
const stream = jetstream(nats);

const options = { perMessageDeflate: false, rejectUnauthorized: false };
/** @type {any} */
const details = rhea.websocket_connect(WebSocket)(`wss://127.0.0.1:${clusterPort}/ontapmsg`, ['amqp'], options);
const receiver = rhea
  .connect(/** @type {any} */ ({ container_id: 'baseline', connection_details: details }))
  .open_receiver({ name: 'ems', credit_window: 0, autoaccept: false, source: { address: 'ontap.ems', durable: 2 } });

let freed = 0;
receiver.on('receiver_open', () => receiver.add_credit(WINDOW));
receiver.on('message', async ({ message, delivery }) => {
  const properties = message.application_properties;
  const carried = headers();
  carried.set('Properties', JSON.stringify(properties));
  await stream.publish(`ontap.east.${properties.severity}`, message.body, { msgID: message.message_id, headers: carried });
  delivery.accept();
  if (++freed === WINDOW / 10) {
    receiver.add_credit(freed);
    freed = 0;
  }
});
