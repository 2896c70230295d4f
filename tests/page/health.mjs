import assert from "node:assert/strict";
import { test } from "node:test";
import { looks, open, screenshot, sees, texts } from "./browser.mjs";
import { cluster, connection, gateway, httpServer, receiver, until } from "./servers.mjs";

const SITES = ["ams", "fra", "lon", "nyc", "sfo", "sin", "syd", "tok"];
const FORTY = SITES.flatMap((site) =>
  ["prod-01", "prod-02", "prod-03", "dr-01", "lab-01"].map((role) => `${site}-${role}`),
);

test("of 40 clusters, the broken ones come first, each with its reason", async (t) => {
  const [working, ...doomed] = [await cluster(t), await cluster(t), await cluster(t)];
  const broken = await httpServer(t, (_, response) => response.writeHead(503).end());
  const addresses = { "sin-prod-02": broken.address, "tok-prod-01": doomed[0].address, "tok-dr-01": doomed[1].address };
  const connections = FORTY.map((name) =>
    connection(name, addresses[name] ?? working.address, name === "syd-lab-01" ? "wrong" : "demo"),
  );
  const output = `[[output]]\nname = "pager"\nkind = "webhook"\ntopics = ["ontap.>"]\nurl = "http://${broken.address}/"\n`;
  const running = await gateway(
    t,
    connections.join("") + receiver("ems") + receiver("audit", "secret.audit", "nyc-prod-03") + output,
  );
  const page = await open(t, running.link);
  await sees(page, "#figures", "38 of 40");
  await running.command("receiver", "pause", "lon-dr-01/ems");
  await Promise.all(doomed.map(({ kill }) => kill()));

  await sees(page, "#figures", "36 of 40");
  await sees(page, "#problems li", /Output pager.*failing.*503/);
  await sees(page, "#problems li", /Cluster sin-prod-02.*retrying.*503/);
  await sees(page, "#problems li", /Cluster syd-lab-01.*login refused/);
  await sees(page, "#problems li", /Receiver nyc-prod-03\/audit.*secret\.audit/);
  await sees(page, "#problems li", /2 clusters.*tok-dr-01, tok-prod-01/);
  await sees(page, "#problems li:last-child", /lon-dr-01\/ems.*paused/);
  await sees(page, "#headline", "6 problems");
  assert.match(await page.title(), /^6 problems/);
  await sees(page, "#consumers tr", /pager.*failing[1-9]/);

  assert.equal(await page.locator("#fleet button").count(), 40);
  const unwell = ["nyc-prod-03", "sin-prod-02", "syd-lab-01", "tok-dr-01", "tok-prod-01"];
  assert.deepEqual(await texts(page, "#fleet .bad"), unwell);
  assert.deepEqual(
    (await texts(page, "#receivers tbody tr")).slice(0, 5).map((row) => row.split("/")[0]),
    unwell,
  );
  await screenshot(page, "forty");
  await page.emulateMedia({ colorScheme: "dark" });
  await screenshot(page, "forty-dark");

  await page.locator("#fleet button", { hasText: "fra-prod-02" }).click();
  assert.equal(await page.locator("#receivers tbody tr").count(), 1);
  await sees(page, "#receivers", `fra-prod-02: connected`);
  await until(async () => (await page.locator("#receivers .trace").getAttribute("d")).includes("L"));
  await page.getByRole("searchbox").fill("AMS-");
  assert.equal(await page.locator("#receivers tbody tr").count(), 5);

  await page.setViewportSize({ width: 390, height: 800 });
  assert.equal(await page.evaluate(() => document.documentElement.scrollWidth), 390);
  await screenshot(page, "phone");
});

test("a group's lag shows, and a long wait is a warning", async (t) => {
  const running = await gateway(t);
  await running.publish("jobs.new", "1");
  await running.command("sub", "jobs.>", "--group", "tickets", "--from", "start", "--count", "1");
  await running.publish("jobs.new", "2", "3", "4");
  const page = await open(t, running.link);
  await sees(page, "#consumers tr", /tickets.*0 members3/);

  // A wrong clock on the desk changes nothing. The gateway's clock does.
  await page.clock.setSystemTime(Date.now() + 3_600_000);
  await looks(page, 2);
  assert.deepEqual(await texts(page, "#headline"), ["Gateway healthy"]);
  await page.route("**/healthz", async (route) => {
    const response = await route.fetch();
    await route.fulfill({
      response,
      headers: { ...response.headers(), date: new Date(Date.now() + 1_200_000).toUTCString() },
    });
  });
  await sees(page, "#problems li", /Group tickets.*min behind.*no consumer/);
  await page.unrouteAll({ behavior: "wait" });
});

test("a full fabric leads the problems, and a certificate near its end is a warning", async (t) => {
  const idle = `[[output]]\nname = "stuck"\nkind = "file"\ntopics = ["ontap.>"]\ndir = "tapline.toml/not-a-folder"\n`;
  const bridge = connection("east", (await cluster(t, 2000)).address) + receiver("ems");
  const running = await gateway(t, `[fabric]\nmax_size = "1MiB"\n${bridge}${idle}`);
  const page = await open(t, running.link);
  await sees(page, "#problems li:first-child", /Fabric embedded.*full.*stuck/);

  await page.route("**/api/status", async (route) => {
    const json = await (await route.fetch()).json();
    json.connections[0].certificate_expires = new Date(Date.now() + 9.5 * 86_400_000).toISOString();
    await route.fulfill({ json });
  });
  await sees(page, "#problems .warn", /east.*certificate expires in 9 days/);
  await screenshot(page, "full");
  await page.unrouteAll({ behavior: "wait" });
});

test("a gateway that dies or hangs is called unreachable, and the page recovers by itself", async (t) => {
  const running = await gateway(t, connection("east", (await cluster(t)).address) + receiver("ems"));
  const page = await open(t, running.link);
  async function isWell() {
    await sees(page, "#headline", "Gateway healthy");
    await sees(page, "#tail-state", "live");
    const rows = await page.locator("#events summary").count();
    await until(async () => (await page.locator("#events summary").count()) > rows);
  }
  await isWell();
  const outages = [
    [() => running.process.kill(), "the connection failed", () => running.start()],
    [() => running.process.signal("SIGSTOP"), "no answer", () => running.process.signal("SIGCONT")],
  ];
  for (const [begin, cause, end] of outages) {
    await begin();
    await sees(page, "#overview", new RegExp(`Gateway unreachable.*${cause}.*last answered`, "s"));
    assert.doesNotMatch(await page.locator("body").innerText(), /Gateway healthy|attached|Clusters connected|\blive\b/);
    await screenshot(page, "unreachable");
    await end();
    await isWell();
  }
  const seqs = (await texts(page, "#events pre")).map((text) => JSON.parse(text).seq);
  assert.equal(new Set(seqs).size, seqs.length, "the tail repeats nothing");
});
