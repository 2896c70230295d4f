// Real servers on loopback. RabbitMQ and OpenSearch are those that `scripts/test` installs.
import { once } from 'node:events';
import { chmodSync, existsSync, writeFileSync } from 'node:fs';
import { createServer } from 'node:net';
import { homedir } from 'node:os';
import { join } from 'node:path';
import { Process, scratch, until } from './processes.mjs';

const { TAPLINE_TEST_TOOLS, XDG_CACHE_HOME = join(homedir(), '.cache') } = process.env;
const TOOLS = TAPLINE_TEST_TOOLS ?? join(XDG_CACHE_HOME, 'tapline-test-tools');

export class Missing extends Error {}

/** @param {string} name */
function installed(name) {
  if (!existsSync(join(TOOLS, name))) throw new Missing(`${name} is not installed; scripts/test does that`);
  return join(TOOLS, name);
}

async function freePort() {
  const server = createServer();
  await once(server.listen(0, '127.0.0.1'), 'listening');
  const { port } = /** @type {import('node:net').AddressInfo} */ (server.address());
  await once(server.close(), 'close');
  return port;
}

/** @param {Process} server @param {string} words */
async function started(server, words) {
  await until(words, () => server.said.includes(words) || server.child.exitCode !== null);
  if (server.child.exitCode !== null) throw new Error(server.said);
}

export async function nats() {
  const port = await freePort();
  const server = new Process('nats-server', ['-js', '-sd', scratch(), '-a', '127.0.0.1', '-p', String(port)]);
  await started(server, 'Server is ready');
  return { server, port };
}

/** A broker that needs no login, with the durable queue `bench`. Returns its URL. */
export async function rabbitmq() {
  const [home, dir, port] = [installed('rabbitmq-server'), scratch(), await freePort()];
  const definitions = {
    vhosts: [{ name: '/' }],
    users: [{ name: 'guest', password: 'guest', tags: [] }],
    permissions: [{ user: 'guest', vhost: '/', configure: '.*', write: '.*', read: '.*' }],
    queues: [{ name: 'bench', vhost: '/', durable: true, auto_delete: false, arguments: {} }],
  };
  writeFileSync(join(dir, 'definitions.json'), JSON.stringify(definitions));
  const settings = [`listeners.tcp.1 = 127.0.0.1:${port}`, 'distribution.listener.interface = 127.0.0.1', 'log.console = true'];
  writeFileSync(join(dir, 'rabbitmq.conf'), [...settings, `load_definitions = ${dir}/definitions.json`, ''].join('\n'));
  const script = `export PATH="$0/bin:$PATH" HOME=$PWD ERL_EPMD_ADDRESS=127.0.0.1 ERL_EPMD_PORT=${await freePort()} \
      RABBITMQ_NODENAME=rabbit@localhost RABBITMQ_DIST_PORT=${await freePort()} RABBITMQ_CONFIG_FILE=$PWD/rabbitmq.conf \
      RABBITMQ_ENABLED_PLUGINS_FILE=$PWD/plugins RABBITMQ_MNESIA_BASE=$PWD/data RABBITMQ_LOG_BASE=$PWD
    epmd &
    until epmd -names; do sleep 0.1; done
    rabbitmq-server`;
  await started(new Process('sh', ['-c', script, home], dir), 'Server startup complete');
  return `amqp://127.0.0.1:${port}`;
}

/** Returns its URL. It refuses to run as root, so it gets a copy of itself that any user can reach. */
export async function opensearch() {
  const [home, dir, port] = [installed('opensearch'), scratch(), await freePort()];
  chmodSync(dir, 0o755);
  const script = `cp -a "$0" package; home=$PWD/package/libexec/opensearch; mkdir -p $home/plugins $home/logs
    if [ $(id -u) = 0 ]; then chown -R nobody .; as_user="setpriv --reuid=nobody --regid=$(id -g nobody) --clear-groups"; fi
    export OPENSEARCH_JAVA_HOME=$PWD/package/lib/jvm OPENSEARCH_TMPDIR=$PWD
    $as_user $home/bin/opensearch -Ediscovery.type=single-node -Enetwork.host=127.0.0.1 -Ehttp.port=${port} \
      -Etransport.port=${await freePort()} -Ecluster.routing.allocation.disk.threshold_enabled=false`;
  await started(new Process('sh', ['-c', script, home], dir), '] started');
  return `http://127.0.0.1:${port}`;
}
