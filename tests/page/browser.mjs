// One Chromium for all tests, and a fresh profile for each page.

import assert from "node:assert/strict";
import { basename, join } from "node:path";
import { after } from "node:test";
import { chromium } from "playwright-core";
import { PATIENCE } from "./servers.mjs";

const { CHROMIUM = "/usr/bin/chromium", PAGE_FILES, SCREENSHOTS } = process.env;

const browser = await chromium.launch({
  executablePath: CHROMIUM,
  args: ["--disable-gpu", "--disable-quic"],
  timeout: PATIENCE,
});
after(() => browser.close());

/** The test fails if the page throws, opens a dialog, breaks its security policy or asks another server for anything. */
export async function open(t, url, options = {}) {
  const context = await browser.newContext({ viewport: { width: 1440, height: 900 }, ...options });
  context.setDefaultTimeout(PATIENCE);
  const [page, faults] = [await context.newPage(), []];
  page.on("pageerror", (error) => faults.push(error.stack));
  page.on("dialog", (dialog) => faults.push(`a dialog: ${dialog.message()}`));
  page.on("console", (message) => /Content Security|Trusted/.test(message.text()) && faults.push(message.text()));
  page.on("request", (request) => new URL(request.url()).origin !== new URL(url).origin && faults.push(request.url()));
  t.after(async () => {
    await context.close();
    assert.deepEqual(faults, []);
  });
  if (PAGE_FILES) {
    await context.route("**/page/*", (route) =>
      route.fulfill({ path: join(PAGE_FILES, basename(route.request().url())) }),
    );
  }
  await page.goto(url);
  return page;
}

/** Waits for a visible element with this text. */
export const sees = (page, selector, text) => page.locator(selector, { hasText: text }).first().waitFor();

export const texts = (page, selector) => page.locator(selector).allTextContents();

/** Waits while the page looks at the gateway this many times. */
export async function looks(page, times) {
  for (let look = 0; look < times; look++) await page.waitForResponse(/healthz$/);
}

export async function logIn(page, user, password) {
  await page.getByLabel("User").fill(user);
  await page.getByLabel("Password").fill(password);
  await page.keyboard.press("Enter");
}

export async function follow(page, topics, filter = "") {
  await page.getByLabel("Topics").fill(topics);
  await page.getByLabel("Filter").fill(filter);
  await page.keyboard.press("Enter");
}

export async function screenshot(page, name) {
  if (SCREENSHOTS) await page.screenshot({ path: join(SCREENSHOTS, `${name}.png`), fullPage: true });
}
