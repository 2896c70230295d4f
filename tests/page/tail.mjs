import assert from "node:assert/strict";
import { test } from "node:test";
import { follow, looks, open, screenshot, sees, texts } from "./browser.mjs";
import { demo, gateway, until } from "./servers.mjs";

const GISTS = "#events summary > span:not(.state)";
const event = (text, severity = "notice") => JSON.stringify({ log_message: text, message: { severity } });

test("the tail follows a pattern and a filter, and misses nothing over a pause", async (t) => {
  const running = await gateway(t);
  await running.publish("a.x", event("earlier", "alert"));
  const page = await open(t, running.link);
  await sees(page, GISTS, "earlier");

  await follow(page, "a.>.b");
  await sees(page, "#tail-error", "before its end");
  await follow(page, "a.*", "severity = = 1");
  await sees(page, "#tail-error", "severity = = 1");
  await screenshot(page, "bad-filter");
  await follow(page, "a.* c.>", "severity = 'alert'");
  await running.publish("b.x", event("another topic", "alert"));
  await running.publish("c.x.y", event("too mild"), event("wanted", "alert"));
  await sees(page, GISTS, "wanted");

  await page.getByRole("button", { name: "Pause" }).click();
  await running.publish("a.x", event("meanwhile", "alert"));
  await looks(page, 2);
  assert.deepEqual(await texts(page, GISTS), ["wanted", "earlier"]);
  await page.getByRole("button", { name: "Resume" }).click();
  await sees(page, GISTS, "meanwhile");
  assert.deepEqual(await texts(page, GISTS), ["meanwhile", "wanted", "earlier"]);
  assert.deepEqual(await texts(page, "#tail-error, #skipped"), ["", ""]);
});

test("each event of a burst is either shown, or printed by the command in the gap", async (t) => {
  const running = await gateway(t);
  const page = await open(t, running.link);
  await running.publish("a.x", event("first"));
  await sees(page, GISTS, "first");
  const burst = Array.from({ length: 5000 }, (_, number) => `event ${number}`);
  await running.publish("a.x", ...burst.map((text) => event(text)));
  await sees(page, GISTS, "event 4999");

  const replayed = [];
  for (const command of await texts(page, "#events .gap code")) {
    const { stdout } = await running.command(...command.replaceAll("'", "").split(" ").slice(1));
    replayed.push(
      ...stdout
        .trim()
        .split("\n")
        .map((line) => JSON.parse(line).body.log_message),
    );
  }
  assert.deepEqual([...(await texts(page, GISTS)), ...replayed].sort(), ["first", ...burst].sort());
  await sees(page, "#skipped", `up to ${replayed.length.toLocaleString("en")} events`);
  await sees(page, "#tail-state", "live");
});

test("in a storm the tail stays bounded, says what it skips, and takes commands", async (t) => {
  const page = await open(t, await demo(t, 20_000));
  const skipped = async () => Number((await texts(page, "#skipped"))[0].replace(/\D/g, ""));
  await until(async () => (await skipped()) > 30_000);
  await sees(page, "#tail-state", "sampling");
  await until(async () => (await page.locator("#events > *").count()) >= 300);
  await looks(page, 2);
  assert.equal(await page.locator("#events > *").count(), 300);
  await screenshot(page, "storm");

  await page.getByRole("button", { name: "Pause" }).click();
  const held = await texts(page, "#events pre");
  await looks(page, 2);
  assert.deepEqual(await texts(page, "#events pre"), held);
  await follow(page, "ontap.*.emergency.>");
  await sees(page, "#events summary", "object.store");
  assert.deepEqual(new Set(await texts(page, "#events .state")), new Set(["emergency"]));
});

test("hostile event text stays text", async (t) => {
  const running = await gateway(t);
  const page = await open(t, running.link);
  const markup = `</span><img src=x onerror=alert(1)><script>alert(2)</script><a href="javascript:alert(3)">`;
  await running.publish("a.<b&amp;", event(markup, markup));
  await running.publish(
    "a.x",
    event("safe\u202egnp.exe\n\u001b[31m", "constructor"),
    event("W".repeat(2_000_000)),
    '{"log_message": {"toString": 1}, "message": null, "__proto__": {"seq": 0}}',
    "null",
    '{"log_message": "exact", "bytes": 12345678901234567890123}',
  );
  await sees(page, GISTS, "exact");
  await running.request("api/publish/a.deep", {
    method: "POST",
    body: "[".repeat(50_000) + "1e400" + "]".repeat(50_000),
  });
  await running.publish("a.x", event("last"));
  await sees(page, GISTS, "last");

  const gists = (await texts(page, GISTS)).reverse();
  assert.deepEqual(gists.slice(0, 6), [
    markup,
    "safe\\u202egnp.exe [31m",
    `${"W".repeat(300)}…`,
    '{"toString":1}',
    "null",
    "exact",
  ]);
  assert.equal(gists.length, 8);
  await sees(page, "#events code", "a.<b&amp;");
  assert.equal(await page.locator("#events :is(img, script, a, b, i)").count(), 0);
  assert.ok((await page.locator("#events").textContent()).length < 50_000);
  await page.getByText("exact", { exact: true }).click();
  await sees(page, "#events pre", "12345678901234567890123");
  assert.equal(await page.evaluate(() => document.documentElement.scrollWidth), 1440);
  await screenshot(page, "hostile");

  const policy = (await fetch(running.url)).headers.get("content-security-policy");
  assert.match(policy, /default-src 'none'.*require-trusted-types-for 'script'/);
  assert.doesNotMatch(policy, /unsafe/);
});
