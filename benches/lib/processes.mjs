// The processes under test, on loopback and in scratch folders. They end with this one. Linux only, for /proc.
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { chmodSync, mkdtempSync, readFileSync, readdirSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join, resolve } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';

export const BINARY = resolve(process.env.TAPLINE_BIN ?? 'target/release/tapline');

const root = mkdtempSync(join(tmpdir(), 'tapline-bench-'));
// OpenSearch runs as another user.
chmodSync(root, 0o711);
/** @type {Set<Process>} */
const running = new Set();
process.on('exit', () => {
  for (const started of running) started.stop('SIGKILL');
  rmSync(root, { recursive: true, force: true, maxRetries: 3 });
});
for (const signal of ['SIGINT', 'SIGTERM']) process.on(signal, () => process.exit(1));

export const scratch = () => mkdtempSync(join(root, 'run-'));

export async function stopAll() {
  await Promise.all([...running].map((started) => started.stop('SIGKILL')));
  for (const name of readdirSync(root)) rmSync(join(root, name), { recursive: true });
}

/** @param {string} what @param {() => unknown} condition */
export async function until(what, condition) {
  const began = Date.now();
  while (!(await condition())) {
    if (Date.now() - began > 300_000) throw new Error(`gave up waiting for ${what}`);
    await sleep(Math.min(50, 1 + (Date.now() - began) / 50));
  }
}

export class Process {
  /** Its standard output and standard error. */
  said = '';
  spawnedAt = performance.now();

  /** @param {string} command @param {string[]} args @param {string} [cwd] */
  constructor(command, args, cwd) {
    this.child = spawn(command, args, { cwd, detached: true, stdio: ['ignore', 'pipe', 'pipe'] });
    for (const output of [this.child.stdout, this.child.stderr]) output.on('data', (text) => (this.said += text));
    running.add(this);
    this.exit = once(this.child, 'close').finally(() => running.delete(this));
  }

  /** Signals it and all that it has started. @param {NodeJS.Signals} signal */
  stop(signal = 'SIGTERM') {
    if (this.child.pid && this.child.exitCode === null) process.kill(-this.child.pid, signal);
    return this.exit;
  }

  get cpuSeconds() {
    const fields = readFileSync(`/proc/${this.child.pid}/stat`, 'utf8').split(') ')[1].split(' ');
    return (Number(fields[11]) + Number(fields[12])) / 100;
  }

  get peakMegabytes() {
    return Number(readFileSync(`/proc/${this.child.pid}/status`, 'utf8').match(/VmHWM:\s*(\d+)/)?.[1]) / 1024;
  }
}

export class Gateway extends Process {
  address = '';
  token = '';

  /** @param {string} config @param {string} dir */
  constructor(config, dir) {
    writeFileSync(join(dir, 'tapline.toml'), config);
    super(BINARY, ['run', '--listen', '127.0.0.1:0'], dir);
    this.dir = dir;
  }

  /** Resolves once it is ready. @param {string} config */
  static async start(config, dir = scratch()) {
    const gateway = new Gateway(config, dir);
    await until('the gateway', () => gateway.said.includes('started') || gateway.child.exitCode !== null);
    if (gateway.child.exitCode !== null) throw new Error(gateway.said);
    [gateway.address, gateway.token] = ['address', 'admin.token'].map((name) => readFileSync(join(dir, 'tapline-data', name), 'utf8').trim());
    await until('readiness', async () => (await gateway.request('/readyz?scope=all')).ok);
    return gateway;
  }

  get headers() {
    return { authorization: `Bearer ${this.token}` };
  }

  /** @param {string} path @param {RequestInit} [options] */
  request(path, options) {
    return fetch(`http://${this.address}${path}`, { headers: this.headers, ...options });
  }

  /** @param {string} path @param {RequestInit} [options] */
  async json(path, options) {
    const reply = await this.request(path, options);
    if (!reply.ok) throw new Error(`${path}: ${await reply.text()}`);
    return reply.json();
  }

  /** Waits until its groups have acknowledged everything. */
  caughtUp() {
    return until('no lag', async () => (await this.json('/api/groups')).every((/** @type {{ lag: number }} */ group) => group.lag === 0));
  }

  /** Starts a shell line in which `tapline` is the binary. @param {string} line */
  shell(line) {
    return new Process('sh', ['-c', line.replaceAll('tapline', `"${BINARY}"`)], this.dir);
  }

  /** Runs a shell line, and checks that it prints `count` lines. @param {string} line @param {number} count */
  async expectLines(line, count) {
    const counter = this.shell(`${line} | wc -l`);
    await counter.exit;
    if (Number(counter.said) !== count) throw new Error(`${line}: wanted ${count} lines, and got ${counter.said}`);
  }
}
