import assert from "node:assert/strict";
import { test } from "node:test";
import { looks, open, sees } from "./browser.mjs";
import { cluster, connection, gateway, receiver } from "./servers.mjs";

/** A gateway whose page shows every tone. */
async function mixed(t) {
  const { address } = await cluster(t);
  const running = await gateway(
    t,
    connection("east", address) + connection("north", address, "wrong") + connection("west", address) + receiver("ems"),
  );
  await running.command("receiver", "pause", "west/ems");
  return running;
}

/** Runs in the page. The luminance of its background, and WCAG's contrast ratio for each piece of visible text. */
function measureColours() {
  const canvas = new OffscreenCanvas(1, 1).getContext("2d", { willReadFrequently: true });
  function luminance(colour) {
    canvas.fillStyle = colour;
    canvas.fillRect(0, 0, 1, 1);
    const linear = (byte) => (byte <= 10 ? byte / 3294 : ((byte / 255 + 0.055) / 1.055) ** 2.4);
    const [red, green, blue] = [...canvas.getImageData(0, 0, 1, 1).data].map(linear);
    return 0.2126 * red + 0.7152 * green + 0.0722 * blue;
  }
  function background(element) {
    const colour = getComputedStyle(element).backgroundColor;
    return colour === "rgba(0, 0, 0, 0)" ? background(element.parentElement) : luminance(colour);
  }
  const hasText = (element) => element.checkVisibility() && [...element.childNodes].some((node) => node.data?.trim());
  const pieces = [...document.body.querySelectorAll("*")].filter(hasText).map((element) => {
    const pair = [luminance(getComputedStyle(element).color) + 0.05, background(element) + 0.05];
    return { text: element.textContent, contrast: Math.max(...pair) / Math.min(...pair) };
  });
  return { ground: background(document.body), pieces };
}

test("the page follows the system into light and dark, and all text is legible in both", async (t) => {
  const page = await open(t, (await mixed(t)).link);
  await sees(page, "#problems", /login refused.*paused/);
  await sees(page, "#events summary", "ontap.east");
  for (const colorScheme of ["light", "dark"]) {
    await page.emulateMedia({ colorScheme });
    const { ground, pieces } = await page.evaluate(measureColours);
    assert.equal(ground > 0.5, colorScheme === "light");
    assert.ok(pieces.length > 40);
    assert.deepEqual(
      pieces.filter(({ contrast }) => contrast < 4.5),
      [],
    );
  }
});

test("the keyboard alone does everything, and a refresh does not move the focus", async (t) => {
  const running = await mixed(t);
  const page = await open(t, running.url);
  const focused = () => page.evaluate(() => document.activeElement.id || document.activeElement.textContent);
  async function press(...keys) {
    for (const key of keys) await page.keyboard.press(key);
  }
  await sees(page, "#login", "Admin token");
  await page.keyboard.type(`${running.token}\n`);
  await sees(page, "#fleet", "west");

  await press("/");
  await page.keyboard.type("east/");
  assert.equal(await page.locator("#receivers tbody tr").count(), 1);
  await press("Tab", "ArrowRight", "ArrowRight", "Enter");
  await sees(page, "#receivers", "north: login refused");
  await looks(page, 2);
  assert.equal(await focused(), "north");
  assert.equal(await page.evaluate(() => getComputedStyle(document.activeElement).outlineStyle), "solid");

  await press("Tab", "Tab");
  assert.equal(await focused(), "pause");
  await press("Space");
  await sees(page, "#tail-state", "paused");
  await press("Tab");
  await page.keyboard.type("ontap.east.*\n");
  await sees(page, "#events summary:visible", "ontap.east.ems");
  await press("Tab", "Tab", "Tab", "ArrowDown", "Enter");
  await sees(page, "#events pre", '"connection": "east"');
  await sees(page, "#tail-state", "paused");
});
