// The login: from the link, from this tab's storage, or from the form.

import { byId, field, onSubmit } from "./dom.js";

/** @typedef {{name: string, header: string, protocol: string}} Login For HTTP and for the WebSocket. */

/** Gateways behind one proxy share an origin, and must not be sent each other's tokens. */
const TOKEN_KEY = `tapline.token:${location.pathname}`;

/** A browser may forbid storage, and then a login lasts until a reload. @param {(storage: Storage) => string | null | void} use */
function withStorage(use) {
  try {
    return use(sessionStorage);
  } catch {
    return null;
  }
}

/** Forgets the login, and shows the form. @param {string} reason */
export function askForLogin(reason = "") {
  withStorage((storage) => storage.removeItem(TOKEN_KEY));
  byId("login").hidden = false;
  byId("login-error").textContent = reason;
  field(field("user").value ? "password" : "token").focus();
}

/** @param {(login: Login) => void} start Called with each login, starting with any that the page opens with. */
export function onLogin(start) {
  /** @param {Login} login */
  function use(login) {
    field("token").value = field("password").value = "";
    byId("login").hidden = true;
    start(login);
  }

  /** @param {string} token */
  function useToken(token) {
    if (!/^[!-~]+$/.test(token)) return askForLogin("That is not a token: copy the one line of admin.token.");
    withStorage((storage) => storage.setItem(TOKEN_KEY, token));
    field("user").value = "";
    use({ name: "admin token", header: `Bearer ${token}`, protocol: `bearer.${token}` });
  }

  /** A password is never stored: browsers write a tab's storage to disk. */
  function usePassword() {
    const name = field("user").value.trim();
    const pair = btoa(String.fromCharCode(...new TextEncoder().encode(`${name}:${field("password").value}`)));
    const urlSafe = pair.replaceAll("+", "-").replaceAll("/", "_").replaceAll("=", "");
    use({ name, header: `Basic ${pair}`, protocol: `basic.${urlSafe}` });
  }

  function takeFromLink() {
    const token = new URLSearchParams(location.hash.slice(1)).get("token");
    if (token !== null) history.replaceState(null, "", location.pathname + location.search);
    return token;
  }

  onSubmit("token-form", () => useToken(field("token").value.trim()));
  onSubmit("password-form", usePassword);
  addEventListener("hashchange", () => {
    const token = takeFromLink();
    if (token) useToken(token);
  });
  const token = takeFromLink() || withStorage((storage) => storage.getItem(TOKEN_KEY));
  if (token) useToken(token);
  else askForLogin();
}
