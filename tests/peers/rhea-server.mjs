// A pub/sub server on rhea, which shares no code with tapline. It sends its messages on the first link, and prints
// its port, the source that was attached to, and each outcome. Usage: node rhea-server.mjs LOGIN SUBPROTOCOL
import rhea from 'rhea';
import { WebSocketServer } from 'ws';

const [login, subprotocol] = process.argv.slice(2);
const say = (value) => console.log(JSON.stringify(value));
const isRight = (user, password) => user === 'monitor' && password === process.env.CLUSTER_PASSWORD;
const { types } = rhea;
const messages = [
  { message_id: 'plain', creation_time: new Date('2027-01-02T11:59:59Z'), subject: 's', body: '{"a":1}' },
  { body: { list: [1, 'é', null], nested: { yes: true } } },
  {
    application_properties: {
      ulong: types.wrap_ulong(Buffer.alloc(8, 0xff)),
      byte: types.wrap_byte(-128),
      float: types.wrap_float(0.1),
      double: types.wrap_double(Number.MAX_VALUE),
      char: types.wrap_char(0x1f4be),
      time: new Date(1234),
      uuid: types.wrap_uuid(Buffer.alloc(16, 0xab)),
      binary: Buffer.from([0xff]),
      symbol: types.wrap_symbol('name'),
    },
    body: 'x'.repeat(3_000_000),
  },
];

const container = rhea.create_container();
if (login === 'sasl') container.sasl_server_mechanisms.enable_plain(isRight);
for (const event of ['error', 'protocol_error', 'disconnected']) container.on(event, () => {});
container.on('sender_open', ({ sender }) => {
  const { address, durable, expiry_policy, filter } = sender.source;
  say({ address, durable, expiry_policy, selector: filter['jms-selector'].value });
  // In one style the source stays empty, which is rhea's own default.
  if (login !== 'basic-only') sender.set_source({ address, filter });
});
container.on('sendable', ({ sender }) => messages.splice(0).forEach((message) => sender.send(message)));
container.on('accepted', () => say('accepted'));

const basic = ({ req }) => {
  const [user, ...password] = atob((req.headers.authorization ?? '').slice(6)).split(':');
  return login === 'sasl' || isRight(user, password.join(':'));
};
const handleProtocols = (offered) => offered.has(subprotocol) && subprotocol;
const server = new WebSocketServer({ host: '127.0.0.1', port: 0, verifyClient: basic, handleProtocols });
server.on('listening', () => say(server.address().port));
server.on('connection', (socket) => {
  socket.on('error', () => {});
  container.websocket_accept(socket, { disable_sasl: login === 'basic-only' });
});
