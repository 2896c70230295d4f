// The status page: one session for each login, which looks at the gateway until that login ends.

import { Alerts } from "./alerts.js";
import { Api, Failure } from "./api.js";
import { showClusters } from "./clusters.js";
import { showConsumers } from "./consumers.js";
import { byId, field, patch } from "./dom.js";
import { clustersOf } from "./fleet.js";
import { clock } from "./format.js";
import { askForLogin, onLogin } from "./login.js";
import { showOverview, showUnknown } from "./overview.js";
import { feed, resetTail } from "./tail.js";

/** @import { Login } from "./login.js" */
/** @import { Snapshot } from "./shapes.js" */

const LOOK_EVERY = 2000;

let session = new AbortController();

/** @param {boolean} isLoggedIn */
function reset(isLoggedIn) {
  session.abort();
  session = new AbortController();
  feed.disconnect();
  resetTail();
  showUnknown("idle", isLoggedIn ? "Connecting" : "Log in");
  patch(byId("about"));
  byId("dashboard").hidden = byId("log-out").hidden = !isLoggedIn;
}

/** @param {string} [reason] */
function logOut(reason) {
  reset(false);
  askForLogin(reason);
}

/** @param {Snapshot} snapshot @param {Login} login */
function show(snapshot, login) {
  const { status, now } = snapshot;
  const clusters = clustersOf(snapshot);
  const facts = status
    ? [status.version, location.host, login.name]
    : [location.host, `${login.name} (only admins see rates and lag)`];
  patch(byId("about"), facts.join(" · "));
  showOverview(snapshot, clusters);
  showClusters(clusters, now);
  showConsumers(snapshot);
}

/** @param {Login} login */
async function watch(login) {
  reset(true);
  const api = new Api(login, session.signal);
  const alerts = new Alerts(api);
  let answeredAt = 0;
  while (!api.ended.aborted) {
    try {
      const connects = feed.wantsConnection;
      const snapshot = await api.look(connects);
      show(snapshot, login);
      // Few users are granted every topic.
      if (!answeredAt) resetTail(field("topics").value || (snapshot.status ? ">" : "ontap.>"), field("filter").value);
      answeredAt = Date.now();
      if (connects) feed.connect(login);
      await alerts.refresh(snapshot);
    } catch (error) {
      if (api.ended.aborted) return;
      if (error instanceof Failure && error.endsLogin) return logOut(`The login was refused: ${error.message}.`);
      const cause = error instanceof Failure ? error.message : `its answer could not be read (${error})`;
      const last = answeredAt ? ` It last answered at ${clock(answeredAt)}.` : "";
      showUnknown("bad", "Gateway unreachable", `Its health is unknown: ${cause}.${last} This page keeps trying.`);
      feed.disconnect();
    }
    await new Promise((resolve) => setTimeout(resolve, LOOK_EVERY));
  }
}

byId("log-out").addEventListener("click", () => logOut());
onLogin(watch);
