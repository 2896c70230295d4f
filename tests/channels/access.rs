//! Who may do what, and the audit log.

use crate::rig::{Fabric, PLAIN};
use crate::support::gateway::send;

#[test]
fn r_allows_reading_rw_allows_all_and_each_request_is_audited() {
    let user = |name, grant| format!("[[user]]\nname = '{name}'\npassword = 'pw'\nchannels = {{ {grant} }}\n");
    let users = [user("reader", "c = 'r'"), user("writer", "c = 'rw'"), user("other", "d = 'rw'")].concat();
    let mut gateway = Fabric::Embedded.gateway(&format!("{users}{PLAIN}history = 1\n"));
    let ask = |user: &str, method: &str, path: &str| {
        send(gateway.request(method, path).basic_auth(user, Some("pw")).body(r#"{"k":"k"}"#))
    };
    let requests = [
        "PUT /keys/k",
        "GET /keys/k",
        "GET ",
        "GET /keys",
        "GET /history/k",
        "POST /push",
        "POST /pop",
        "POST /keys?by=k",
        "POST /shift",
        "DELETE /keys/k",
        "DELETE /keys",
    ];
    for (method, path) in requests.map(|request| request.split_once(' ').unwrap()) {
        let path = format!("/api/channels/c{path}");
        let statuses = ["other", "reader", "writer"].map(|user| ask(user, method, &path).0);
        assert_eq!(statuses, [403, if method == "GET" { 200 } else { 403 }, 200], "{method} {path}");
        assert_eq!(send(gateway.request(method, &path)).0, 401);
    }
    assert_eq!(ask("other", "GET", "/api/channels/c/watch").0, 403);
    assert_eq!(ask("other", "GET", "/api/channels"), (200, "[]".into()));
    let replay = |user, topic| ask(user, "GET", &format!("/api/replay?topic=tapline.{topic}")).0;
    assert_eq!(
        [replay("reader", "channel.c"), replay("reader", "channel.*"), replay("other", "channel.c")],
        [200, 403, 403]
    );
    assert_eq!(replay("other", "mirror.c.0.0.0"), 403);

    let log = gateway.stop();
    let lines = |user, words| log.lines().filter(|line| line.contains(user) && line.contains(words)).count();
    assert_eq!([lines("writer", "/api/channels/c"), lines("reader", "GET /api/channels/c")], [11, 4]);
    assert_eq!(lines("reader", "may not change the channel"), 7);
}
