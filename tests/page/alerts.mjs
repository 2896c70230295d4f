import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { test } from "node:test";
import { logIn, looks, open, screenshot, sees, texts } from "./browser.mjs";
import { demo, gateway } from "./servers.mjs";

const RULES = readFileSync(new URL("../../config/open-alerts.toml", import.meta.url), "utf8");
const USERS = `
[[user]]
name = "reader"
password = "secret"
channels = { open_alerts = "r" }

[[user]]
name = "outsider"
password = "secret"
`;
const EVENTS = "#alerts td:nth-child(3)";

const lun = (change, uuid, severity = "notice") =>
  JSON.stringify({
    message: { name: `LUN.${change}`, severity },
    parameters: [{ name: "object_uuid", value: uuid }],
    log_message: `${uuid} is ${change}`,
  });

test("the demo shows open alerts", async (t) => {
  const page = await open(t, await demo(t, 20));
  await sees(page, "#alerts tbody tr", "demo");
  await sees(page, "#figures", /Open alerts[1-9]/);
  assert.equal(await page.locator("#consumers tr", { hasText: "open_alerts" }).count(), 1);
  await screenshot(page, "demo");
});

test("open alerts come worst first, leave when cleared, and are read only after a change", async (t) => {
  const running = await gateway(t, RULES);
  const page = await open(t, running.link);
  await sees(page, "#alerts", "None.");
  await running.publish(
    "ontap.east",
    lun("offline", "grave", "emergency"),
    lun("offline", "old"),
    lun("offline", "<img src=x>"),
  );
  await running.request("api/channels/open_alerts/keys/note", { method: "PUT", body: '"set by hand"' });
  await sees(page, "#alerts", /grave.*set by hand/);
  assert.deepEqual(await texts(page, EVENTS), [
    "grave is offline",
    "<img src=x> is offline",
    "old is offline",
    "note: set by hand",
  ]);

  await running.publish("ontap.east", lun("online", "grave"));
  await page.locator(EVENTS, { hasText: "grave" }).waitFor({ state: "detached" });
  await looks(page, 2);
  const reads = () => running.process.log.match(/GET \/api\/channels/g).length;
  const before = reads();
  await looks(page, 4);
  assert.ok(reads() <= before + 1);

  await running.publish("ontap.east", ...Array.from({ length: 1200 }, (_, number) => lun("offline", `lun${number}`)));
  await sees(page, "#alerts", "1,203 are open. These are the worst 200 of the newest 1,000");
  assert.equal((await texts(page, EVENTS))[0], "lun1199 is offline");
});

test("a user sees open alerts only with a grant", async (t) => {
  const running = await gateway(t, USERS + RULES);
  await running.publish("ontap.east", lun("offline", "one"));
  const page = await open(t, running.url);
  await logIn(page, "reader", "secret");
  await sees(page, EVENTS, "one is offline");

  await page.getByRole("button", { name: "Log out" }).click();
  await logIn(page, "outsider", "secret");
  await looks(page, 3);
  await sees(page, "#headline", "Gateway healthy");
  assert.doesNotMatch(await page.locator("body").innerText(), /Open alerts|one is offline/);
});
