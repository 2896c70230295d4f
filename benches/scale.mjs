// A fleet at rest, and after an outage: 200 connections over TLS with 5 durable receivers each, against rhea.
//   cargo build --release && node benches/scale.mjs
// TAPLINE_BIN names another binary. It needs Linux, for /proc, and openssl. It exits 1 if a target is missed.
import { execFileSync, spawn } from "node:child_process";
import { X509Certificate } from "node:crypto";
import { once } from "node:events";
import { mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { createServer } from "node:https";
import { tmpdir } from "node:os";
import { join, resolve } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import rhea from "rhea";
import { WebSocketServer } from "ws";

const CONNECTIONS = 200;
const RECEIVERS = 5;
const LINKS = CONNECTIONS * RECEIVERS;
/** Long enough for several heartbeats on each connection. */
const IDLE_SECONDS = 60;
/** Long enough for every connection's backoff to reach its cap, which is the worst case. */
const OUTAGE_SECONDS = 40;

/** One server that stands in for every cluster. */
class Fleet {
  /** Links that have been given credit since the last start. */
  attached = 0;
  port = 0;
  #sockets = new WebSocketServer({ noServer: true, handleProtocols: () => "amqp" });
  #server;

  /** @param {{ key: Buffer, cert: Buffer }} identity */
  constructor(identity) {
    const container = rhea.create_container();
    container.on("sender_open", ({ sender }) => {
      sender.set_source({ address: sender.source.address });
      sender.once("sendable", () => this.attached++);
    });
    container.on("disconnected", () => {});
    this.#server = createServer(identity).on("upgrade", (request, socket, head) => {
      this.#sockets.handleUpgrade(request, socket, head, (peer) => {
        peer.on("error", () => {});
        // rhea's types ask for a plain socket and a client's options.
        /** @type {any} */ (container).websocket_accept(peer, { idle_time_out: 60_000 });
      });
    });
  }

  async start() {
    this.attached = 0;
    await once(this.#server.listen({ port: this.port, host: "127.0.0.1", backlog: CONNECTIONS * 2 }), "listening");
    this.port = /** @type {import("node:net").AddressInfo} */ (this.#server.address()).port;
  }

  stop() {
    this.#server.close();
    this.#sockets.clients.forEach((peer) => peer.terminate());
  }

  /** The seconds from now until every link is attached. */
  async allAttached() {
    const start = performance.now();
    while (this.attached < LINKS) {
      if (performance.now() - start > 120_000) throw new Error(`only ${this.attached} of ${LINKS} links attached`);
      await sleep(20);
    }
    return (performance.now() - start) / 1000;
  }
}

/** @param {string} dir */
function makeIdentity(dir) {
  const request = "req -x509 -newkey rsa:2048 -nodes -subj /CN=cluster -keyout key.pem -out cert.pem";
  execFileSync("openssl", request.split(" "), { cwd: dir, stdio: "ignore" });
  return { key: readFileSync(join(dir, "key.pem")), cert: readFileSync(join(dir, "cert.pem")) };
}

/**
 * @param {number} port
 * @param {string} fingerprint
 */
function configuration(port, fingerprint) {
  const connection = (/** @type {number} */ n) => `[[connection]]\nname = "cluster${n}"\nclient_id = "tapline${n}"`;
  const receiver = (/** @type {number} */ n) => `[[receiver]]\nname = "receiver${n}"\ntopic = "ontap.topic${n}"`;
  return [
    `[http]\nlisten = "127.0.0.1:0"\n[credentials.monitor]\nusername = "monitor"\npassword = "benchmark"`,
    `[defaults.connection]\nhost = "127.0.0.1:${port}"\ncredentials = "monitor"\ntls.fingerprint = "${fingerprint}"`,
    `[defaults.receiver]\nconnection = "*"`,
    ...[...Array(CONNECTIONS).keys()].map(connection),
    ...[...Array(RECEIVERS).keys()].map(receiver),
  ].join("\n");
}

/**
 * User and system time, which Linux counts in hundredths of a second.
 * @param {number | undefined} pid
 */
function cpuSeconds(pid) {
  const [user, system] = readFileSync(`/proc/${pid}/stat`, "utf8").replace(/.*\) /s, "").split(" ").slice(11);
  return (Number(user) + Number(system)) / 100;
}

/** @param {number | undefined} pid */
function peakMegabytes(pid) {
  return (Number(/VmHWM:\s*(\d+)/.exec(readFileSync(`/proc/${pid}/status`, "utf8"))?.[1]) * 1024) / 1e6;
}

/**
 * @param {string} what
 * @param {number} figure
 * @param {string} unit
 * @param {number} [target]
 */
function report(what, figure, unit, target) {
  const isMet = target === undefined || figure < target;
  const verdict = target === undefined ? "" : ` (${isMet ? "under" : "MISSES"} ${target})`;
  console.log(`${what.padEnd(32)}${figure.toFixed(2)} ${unit}${verdict}`);
  if (!isMet) process.exitCode = 1;
}

const dir = mkdtempSync(join(tmpdir(), "tapline-scale-"));
const identity = makeIdentity(dir);
const fleet = new Fleet(identity);
await fleet.start();
writeFileSync(join(dir, "tapline.toml"), configuration(fleet.port, new X509Certificate(identity.cert).fingerprint256));
const binary = resolve(process.env.TAPLINE_BIN ?? "target/release/tapline");
const gateway = spawn(binary, ["run"], { cwd: dir, stdio: "ignore" });
const exited = once(gateway, "exit");
try {
  report(`${LINKS} links attached in`, await fleet.allAttached(), "s");
  await sleep(5000);
  const before = cpuSeconds(gateway.pid);
  await sleep(IDLE_SECONDS * 1000);
  report("idle CPU", ((cpuSeconds(gateway.pid) - before) / IDLE_SECONDS) * 100, "% of a core", 1);
  report("peak memory while idle", peakMegabytes(gateway.pid), "MB", 100);

  fleet.stop();
  await sleep(OUTAGE_SECONDS * 1000);
  await fleet.start();
  report("all attached after an outage in", await fleet.allAttached(), "s", 15);
  report("peak memory after it", peakMegabytes(gateway.pid), "MB", 100);
} finally {
  gateway.kill();
  await exited;
  fleet.stop();
  rmSync(dir, { recursive: true });
}
