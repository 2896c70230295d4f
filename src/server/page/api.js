// Asks the gateway over HTTP, as one login.

/** @import { Login } from "./login.js" */
/** @import { Snapshot } from "./shapes.js" */

/** The gateway itself waits 3 s for a struggling fabric. */
const PATIENCE_SECONDS = 8;

/** A request that failed. `status` is 0 if nothing answered. */
export class Failure extends Error {
  /** @param {string} reason @param {number} status */
  constructor(reason, status) {
    super(reason);
    this.status = status;
  }

  /** The login is good, but does not reach this far. */
  get isBeyondGrant() {
    return this.status === 403 && /^the user .* may not /.test(this.message);
  }

  /** Asking again with this login would only use up the tries that the gateway allows. */
  get endsLogin() {
    return [401, 403, 429].includes(this.status) && !this.isBeyondGrant;
  }
}

export class Api {
  #isAdmin = true;
  /** How far the gateway's clock is ahead of the browser's. */
  #skew = 0;

  /** @param {Login} login @param {AbortSignal} ended After this, no request gives an answer. */
  constructor(login, ended) {
    this.login = login;
    this.ended = ended;
  }

  /** @param {string} path @returns {Promise<any>} */
  async get(path, headers = new Headers({ authorization: this.login.header })) {
    const late = AbortSignal.timeout(PATIENCE_SECONDS * 1000);
    const response = await fetch(path, { headers, signal: late, cache: "no-store" }).catch(() => undefined);
    const body = await response?.json().catch(() => undefined);
    this.ended.throwIfAborted();
    if (!body && late.aborted) throw new Failure(`it gave no answer in ${PATIENCE_SECONDS} s`, 0);
    if (!response) throw new Failure("the connection failed", 0);
    if (!response.ok || !body) {
      throw new Failure(
        body?.error ?? `something else answered in its place, with HTTP ${response.status}`,
        response.status,
      );
    }
    // The header counts whole seconds, so a small difference is noise.
    const skew = Date.parse(response.headers.get("date") ?? "") - Date.now();
    this.#skew = Math.abs(skew) > 5000 ? skew : 0;
    return body;
  }

  /**
   * @param {boolean} provesLogin Each refusal goes in the audit log, so a user who is no admin asks for the status
   *   again only to learn whether the login still holds.
   * @returns {Promise<Snapshot>}
   */
  async look(provesLogin) {
    const status = this.#isAdmin || provesLogin ? await this.#status() : undefined;
    const { parts } = await this.get("healthz", new Headers());
    return { health: parts, status, now: Date.now() + this.#skew };
  }

  async #status() {
    const status = await this.get("api/status").catch((error) => {
      if (!error.isBeyondGrant) throw error;
    });
    this.#isAdmin = status !== undefined;
    return status;
  }
}
