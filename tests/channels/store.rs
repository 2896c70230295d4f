//! A channel as a key/value store.

use serde_json::{Value, json};

use crate::rig::{Fabric, PLAIN, ends, outline};
use crate::support::gateway::send;
use crate::support::{Gateway, until};

conformance!(
    channels_are_made_listed_and_destroyed,
    values_come_back_as_written_and_bad_ones_are_refused,
    pages_cover_every_entry_in_each_order,
    compare_and_set_loses_no_update,
    an_older_timestamp_is_ignored,
    each_pushed_value_is_taken_once,
    limits_unset_keys_and_history_keeps_values,
);

fn channels_are_made_listed_and_destroyed(fabric: Fabric) {
    let gateways = fabric.gateways("");
    let (a, b) = ends(&gateways);
    assert_eq!(a.ask("PUT", "/keys/k", "1").0, 404);
    assert_eq!((a.ask("PUT", "", "").0, b.ask("PUT", "", "").0), (201, 409));
    b.put("k", 1);
    assert_eq!(a.must("GET", "", ""), json!({ "size": 1, "version": 1, "entries": { "k": 1 } }));
    assert_eq!(a.api("GET", "/api/channels", "").1, r#"[{"name":"c","size":1,"version":1}]"#);
    a.must("DELETE", "", "");
    assert_eq!((b.ask("GET", "/keys/k", "").0, b.ask("DELETE", "", "").0), (404, 404));
    a.must("PUT", "", "");
    assert_eq!(b.must("GET", "", ""), json!({ "size": 0, "version": 0, "entries": {} }));
    assert_eq!(a.api("PUT", "/api/channels/..%2Fx", "").0, 400);
    assert_eq!(a.api("PUT", "/api/channels/d", r#"{"ttl": 5}"#).0, 400);
}

fn values_come_back_as_written_and_bad_ones_are_refused(fabric: Fabric) {
    let gateways = fabric.gateways(PLAIN);
    let (a, b) = ends(&gateways);
    let largest = json!(std::iter::repeat_with(fastrand::alphanumeric).take((512 << 10) - 2).collect::<String>());
    for value in ["null", "123456789012345678901234567890.10", r#"{"a": "x\ny"}"#, &largest.to_string()] {
        a.must("PUT", "/keys/a%20b/%C3%A9.*%3E%00'", value);
        assert!(b.api("GET", "/api/channels/c/keys/a%20b%2F%C3%A9.*%3E%00'", "") == (200, value.into()));
    }
    b.until_keys(&["a b/é.*>\0'"]);
    assert_eq!(b.changes(4)[3]["value"], largest);
    assert_eq!(a.ask("PUT", "/keys/k", &format!("[{largest}]")).0, 413);
    assert_eq!(a.ask("PUT", "/keys/k", "text").0, 400);
    assert_eq!(a.ask("PUT", &format!("/keys/{}", "k".repeat(1025)), "1").0, 400);
    assert_eq!(a.ask("POST", "/keys?by=id", r#"[{"id":1},{"other":2}]"#).0, 400);
    assert_eq!(a.must("DELETE", "/keys/k", "")["changed"], false);
    assert_eq!((a.ask("DELETE", "", "").0, b.version()), (409, 4));
    a.must("DELETE", "/keys", "");
    assert_eq!(b.entries(), json!({}));
}

fn all_keys(gateway: &Gateway, query: &str) -> Vec<String> {
    let (mut keys, mut after) = (Vec::new(), String::new());
    loop {
        let mut page = gateway.must("GET", &format!("/keys?limit=700&{query}{after}"), "");
        keys.extend(serde_json::from_value::<Vec<String>>(page["keys"].take()).unwrap());
        let Some(next) = page["next"].as_str() else { return keys };
        after = format!("&after={next}");
    }
}

fn pages_cover_every_entry_in_each_order(fabric: Fabric) {
    let gateways = fabric.gateways(PLAIN);
    let (a, b) = ends(&gateways);
    let values: Value = (0..2500).map(|n| json!({ "site": { "name": n % 3 }, "n": n })).collect();
    assert_eq!(a.must("POST", "/keys?by=site.name,n", &values.to_string())["set"], 2500);
    a.put("0:0", json!({ "n": 0 }));
    let mut keys: Vec<_> = (1..2500).chain([0]).map(|n| format!("{}:{n}", n % 3)).collect();
    assert!(all_keys(b, "order=oldest") == keys);
    keys.reverse();
    assert!(all_keys(b, "order=newest") == keys);
    keys.sort();
    assert!(all_keys(b, "order=key") == keys);
    keys.retain(|key| key.starts_with("1:"));
    assert!(all_keys(b, "prefix=1:") == keys && all_keys(b, "filter=site.name%3D1") == keys);
    assert_eq!(b.must("GET", "?filter=n%3E2498", "")["entries"], json!({ "0:2499": values[2499] }));
    for mistake in ["?filter=n%3E", "?limit=10001", "?order=oldest&after=x", "?sort=key"] {
        assert_eq!(b.ask("GET", mistake, "").0, 400, "{mistake}");
    }
}

fn compare_and_set_loses_no_update(fabric: Fabric) {
    let gateways = fabric.gateways(PLAIN);
    let put_if = |gateway: &Gateway, header: &str, tag: &str, value: u64| {
        let request = gateway.request("PUT", "/api/channels/c/keys/n").bearer_auth(gateway.token());
        send(request.header(header, tag).body(value.to_string())).0
    };
    let (a, b) = ends(&gateways);
    assert_eq!(put_if(a, "If-Match", "*", 0), 412);
    assert_eq!((put_if(a, "If-None-Match", "*", 0), put_if(b, "If-None-Match", "*", 0)), (200, 412));
    let increment = |gateway: &Gateway| loop {
        let read = gateway.cli(&["channel", "get", "c", "n", "--with-version"]).json().remove(0);
        let tag = format!("\"{}\"", read["version"]);
        if put_if(gateway, "If-Match", &tag, read["value"].as_u64().unwrap() + 1) == 200 {
            break;
        }
    };
    std::thread::scope(|scope| {
        _ = [a, b, a, b].map(|gateway| scope.spawn(move || (0..5).for_each(|_| increment(gateway))));
    });
    assert_eq!((a.entries(), b.version()), (json!({ "n": 20 }), 21));
}

fn an_older_timestamp_is_ignored(fabric: Fabric) {
    let gateways = fabric.gateways(PLAIN);
    let (a, b) = ends(&gateways);
    let at = |gateway: &Gateway, method, second: u8| {
        let path = format!("/keys/k?time=2020-01-01T00:00:0{second}Z");
        gateway.must(method, &path, &second.to_string())["changed"] == true
    };
    assert_eq!([at(a, "DELETE", 2), at(b, "PUT", 1), at(a, "PUT", 4), at(b, "PUT", 3)], [true, false, true, false]);
    assert_eq!(([at(a, "DELETE", 3), at(b, "PUT", 4)], a.entries()), ([false, true], json!({ "k": 4 })));
    a.put("k", "now");
    assert!(!at(b, "PUT", 9));
}

fn each_pushed_value_is_taken_once(fabric: Fabric) {
    let gateways = fabric.gateways(PLAIN);
    let (a, b) = ends(&gateways);
    (0..42).for_each(|n| _ = [a, b][n % 2].must("POST", "/push", &n.to_string()));
    assert_eq!((&a.must("POST", "/pop", "")["value"], &b.must("POST", "/shift", "")["value"]), (&json!(41), &json!(0)));
    let mut taken: Vec<_> = std::thread::scope(|scope| {
        let drain = |gateway: &Gateway, end| {
            std::iter::from_fn(|| gateway.ask("POST", end, "").1["value"].as_u64()).collect::<Vec<_>>()
        };
        let takers = [(a, "/pop"), (b, "/pop"), (a, "/shift"), (b, "/shift")];
        takers
            .map(|(gateway, end)| scope.spawn(move || drain(gateway, end)))
            .map(|taker| taker.join().unwrap())
            .concat()
    });
    taken.sort();
    assert_eq!((taken, a.ask("POST", "/pop", "").0), ((1..41).collect(), 404));
}

fn limits_unset_keys_and_history_keeps_values(fabric: Fabric) {
    let gateways = fabric.gateways(&format!("{PLAIN}max_keys = 2\nhistory = 2\n"));
    let (a, b) = ends(&gateways);
    [("x", 1), ("y", 2), ("x", 3), ("x", 4), ("z", 5)].into_iter().for_each(|(key, value)| _ = a.put(key, value));
    assert_eq!((b.entries(), &a.part("c")["counters"]["evicted"]), (json!({ "x": 4, "z": 5 }), &json!(1)));
    let history = b.must("GET", "/history/x", "");
    assert_eq!(history.as_array().unwrap().iter().map(|change| &change["value"]).collect::<Vec<_>>(), [4, 3]);

    a.configure(&fabric.config(&format!("{PLAIN}ttl = '1s'\n")));
    a.cli(&["reload"]).ok();
    until("the size to show", || b.part("c")["gauges"]["size"] == 0);
    let changes = b.changes(8);
    assert_eq!(outline(&changes[4..]), ["set z", "unset y", "unset x", "unset z"]);
    assert_eq!([&changes[5]["by"], &changes[6]["by"]], ["max_keys", "ttl"]);
}
