import assert from "node:assert/strict";
import { request } from "node:http";
import { connect } from "node:net";
import { test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { follow, logIn, looks, open, screenshot, sees } from "./browser.mjs";
import { cluster, connection, demo, gateway, httpServer, receiver } from "./servers.mjs";

const PASSWORD = "pä?ss>>>wörd~:";
const user = (password = PASSWORD) => `
[[user]]
name = "ann"
password = "${password}"
read = "ontap.>"
`;

/** Long enough for a page that did retry to do so. */
const SEVERAL_LOOKS = 5000;

test("the demo's link logs in, for this tab alone, and leaves the address bar", async (t) => {
  const link = await demo(t);
  const page = await open(t, link);
  await sees(page, "#headline", "Gateway healthy");
  await sees(page, "#events summary", "ontap.demo.");
  assert.equal(page.url(), link.split("#")[0]);

  await page.reload();
  await sees(page, "#headline", "Gateway healthy");
  const other = await page.context().newPage();
  await other.goto(page.url());
  await sees(other, "#login", "Admin token");
  await other.goto(link);
  await sees(other, "#headline", "Gateway healthy");

  await page.getByRole("button", { name: "Log out" }).click();
  await page.reload();
  await sees(page, "#login", "Admin token");
});

test("a wrong token or password is tried once, and the right one then works", async (t) => {
  const running = await gateway(t, user());
  const page = await open(t, `${running.url}#token=wrong`);
  await sees(page, "#login-error", "is wrong");
  await screenshot(page, "login");
  await logIn(page, "ann", "wrong");
  await sleep(SEVERAL_LOOKS);
  await sees(page, "#login-error", "is wrong");
  assert.equal(running.failedLogins(), 2);

  await page.getByLabel("Admin token").fill("not a tökén");
  await page.keyboard.press("Enter");
  await sees(page, "#login-error", "not a token");
  await page.getByLabel("Admin token").fill(` ${running.token} `);
  await page.keyboard.press("Enter");
  await sees(page, "#headline", "Gateway healthy");
});

test("a user who is no admin gets health and a tail, until the password changes", async (t) => {
  const bridge = connection("east", (await cluster(t)).address) + receiver("ems");
  const running = await gateway(t, bridge + user());
  const page = await open(t, running.url);
  await logIn(page, "ann", PASSWORD);
  await sees(page, "#receivers tr", /east\/ems.*attached/);
  await sees(page, "#events summary", "ontap.east.ems");
  await looks(page, 3);
  await screenshot(page, "user");
  assert.equal(running.process.log.match(/for admins/g).length, 1);
  assert.equal(await page.evaluate(() => sessionStorage.length + localStorage.length + document.cookie.length), 0);
  await follow(page, "tapline.>");
  await sees(page, "#tail-error", "may not read");

  running.configure(bridge + user("changed"));
  await running.command("reload");
  await sees(page, "#login-error", "is wrong");
  await sleep(SEVERAL_LOOKS);
  assert.equal(running.failedLogins(), 1);
});

test("the page works under a proxy's path prefix, and is not fooled by the proxy's error page", async (t) => {
  const running = await gateway(t);
  const { hostname: host, port } = new URL(running.url);
  const strip = (path) => path.match(/^\/tools\/tapline(\/.*)/)?.[1] ?? "/outside-the-prefix";
  const proxy = await httpServer(t, ({ url, headers }, response) => {
    request({ host, port, headers, path: strip(url) }, (answer) =>
      answer.pipe(response.writeHead(answer.statusCode, answer.headers)),
    )
      .on("error", () => response.writeHead(502).end("<h1>Bad Gateway</h1>"))
      .end();
  });
  proxy.server.on("upgrade", ({ url, headers }, socket) => {
    const upstream = connect(port, host).on("error", () => socket.destroy());
    const lines = Object.entries(headers).map(([name, value]) => `${name}: ${value}\r\n`);
    upstream.write(`GET ${strip(url)} HTTP/1.1\r\n${lines.join("")}\r\n`);
    socket
      .on("error", () => upstream.destroy())
      .pipe(upstream)
      .pipe(socket);
  });
  const page = await open(t, `http://${proxy.address}/tools/tapline/#token=${running.token}`);
  await running.publish("a.b", '"through the proxy"');
  await sees(page, "#events summary", "through the proxy");
  await running.process.kill();
  await sees(page, "#overview", /Gateway unreachable.*HTTP 502/s);
});
