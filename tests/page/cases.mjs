// The page's tests. They run one after another, and share one browser.

import "./login.mjs";
import "./health.mjs";
import "./alerts.mjs";
import "./tail.mjs";
import "./access.mjs";
