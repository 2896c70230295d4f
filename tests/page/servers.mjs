// Real tapline processes and small HTTP servers, each of which ends with its test.

import assert from "node:assert/strict";
import { execFile, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { createServer } from "node:http";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { promisify } from "node:util";

const BINARY = process.env.TAPLINE_BIN ?? "target/debug/tapline";
export const PATIENCE = 90_000;

/** Waits until `check` gives something true, and returns that. */
export async function until(check) {
  for (const deadline = Date.now() + PATIENCE; Date.now() < deadline; await sleep(50)) {
    const found = await check();
    if (found) return found;
  }
  assert.fail(`this never came true: ${check}`);
}

/** A folder, and the processes that use it. */
function workplace(t) {
  const [dir, running] = [mkdtempSync(join(tmpdir(), "tapline-page-")), []];
  t.after(async () => {
    await Promise.all(running.map(({ kill }) => kill()));
    rmSync(dir, { recursive: true });
  });
  function launch(...args) {
    const child = spawn(BINARY, args, { env: { ...process.env, TMPDIR: dir }, stdio: ["ignore", "ignore", "pipe"] });
    const exit = once(child, "exit");
    const started = { log: "", signal: (name) => child.kill(name), kill: () => (child.kill("SIGKILL"), exit) };
    child.stderr.on("data", (text) => (started.log += text));
    /** Waits for a line of the log, and returns the pattern's group. */
    started.says = (pattern) =>
      until(() => {
        assert.equal(child.exitCode, null, started.log);
        return started.log.match(pattern)?.[1];
      });
    running.push(started);
    return started;
  }
  return { dir, launch };
}

const LISTENING = /started.*address=(127\.0\.0\.1:\d+)/;

/** `tapline demo`. Returns the link that it prints. */
export const demo = (t, rate = 2) =>
  workplace(t)
    .launch("demo", "--rate", String(rate))
    .says(/(http:\S+#token=\S+)\s/);

/** The simulated cluster alone. */
export async function cluster(t, rate = 2) {
  const started = workplace(t).launch("demo", "--cluster", "127.0.0.1:0", "--rate", String(rate));
  return { address: await started.says(LISTENING), kill: started.kill };
}

export const connection = (name, address, password = "demo") => `
[credentials.${name}]
username = "demo"
password = "${password}"

[[connection]]
name = "${name}"
client_id = "${name}"
url = "ws://${address}/ontapmsg"
credentials = "${name}"
`;

export const receiver = (name, topic = "ontap.ems", on = "*") => `
[[receiver]]
name = "${name}"
connection = "${on}"
topic = "${topic}"
`;

/** `tapline run`. A second `start` takes the same port and data. */
export async function gateway(t, config = "") {
  const { dir, launch } = workplace(t);
  const file = join(dir, "tapline.toml");
  writeFileSync(file, config);
  const self = {
    address: "127.0.0.1:0",
    async start() {
      self.process = launch("run", "--config", file, "--listen", self.address);
      self.address = await self.process.says(LISTENING);
    },
    configure: (text) => writeFileSync(file, text),
    command: (...args) => promisify(execFile)(BINARY, [...args, "--config", file], { maxBuffer: Infinity }),
    async request(path, options = {}) {
      const response = await fetch(self.url + path, {
        ...options,
        headers: { ...options.headers, authorization: `Bearer ${self.token}` },
      });
      assert.ok(response.ok, await response.text());
    },
    /** Each body is JSON text. */
    publish: (topic, ...bodies) =>
      self.request(`api/publish/${encodeURIComponent(topic)}`, {
        method: "POST",
        body: bodies.join("\n"),
        headers: { "content-type": "application/x-ndjson" },
      }),
    failedLogins: () => self.process.log.match(/refused.*is wrong/g)?.length ?? 0,
  };
  await self.start();
  const token = readFileSync(join(dir, "tapline-data/admin.token"), "utf8").trim();
  const url = `http://${self.address}/`;
  return Object.assign(self, { token, url, link: `${url}#token=${token}` });
}

export async function httpServer(t, handler) {
  const server = createServer(handler).listen(0, "127.0.0.1");
  await once(server, "listening");
  t.after(() => server.close().closeAllConnections());
  return { server, address: `127.0.0.1:${server.address().port}` };
}
