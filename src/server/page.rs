//! The status page's files. They hold no data, so they need no login.

use std::sync::Arc;

use axum::Router;
use axum::http::header;
use axum::routing::get;

/// Nothing from elsewhere, nothing inline, and no string that becomes markup.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
    base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; \
    trusted-types 'none'";

/// The route, media type and text of each of these files.
macro_rules! files {
    ($media_type:literal: $($name:literal),+) => {
        &[$((concat!("/page/", $name), $media_type, include_str!(concat!("page/", $name)))),+]
    };
}

const FILES: [&[(&str, &str, &str)]; 4] = [
    &[("/", "text/html; charset=utf-8", include_str!("page/index.html"))],
    files!("image/svg+xml": "icon.svg"),
    files!("text/css; charset=utf-8": "base.css", "panels.css"),
    files!("text/javascript; charset=utf-8":
        "alerts.js", "api.js", "clusters.js", "consumers.js", "dom.js", "feed.js", "findings.js", "fleet.js",
        "format.js", "login.js", "main.js", "message.js", "overview.js", "rates.js", "tail.js"
    ),
];

pub fn routes() -> Router<Arc<super::Server>> {
    FILES.into_iter().flatten().fold(Router::new(), |router, &(route, media_type, text)| {
        let headers = [
            (header::CONTENT_TYPE, media_type),
            (header::CONTENT_SECURITY_POLICY, POLICY),
            (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
            // After an upgrade, a browser must not mix old files with new ones.
            (header::CACHE_CONTROL, "no-cache"),
        ];
        router.route(route, get(async move || (headers, text)))
    })
}
