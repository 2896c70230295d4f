//! The `elasticsearch` kind, against a real OpenSearch.

use axum::http::StatusCode;
use reqwest::Method;
use serde_json::{Value, json};

use crate::peers::mock::Mock;
use crate::peers::opensearch::OpenSearch;
use crate::peers::proxy::{Network, Proxy};
use crate::rig::{Rig, numbered};
use crate::service::unique;

fn rig(server: &OpenSearch, settings: &str) -> Rig {
    Rig::output(&format!("kind = 'elasticsearch'\nurl = 'http://127.0.0.1:{}'\n{settings}", server.port))
}

#[test]
fn an_event_can_be_found_by_its_fields_in_the_index_of_its_day() {
    let Some(server) = OpenSearch::shared() else { return };
    let rig = rig(server, "fields = { environment = 'prod', volume = '{parameters.volume_name}' }");
    let event = |volume| {
        json!({
            "node": {"name": "east-01"}, "time": "2026-05-06T07:00:00-05:00", "log_message": "The LUN is offline.",
            "message": {"name": "LUN.offline", "severity": "notice"},
            "parameters": [{"name": "volume_name", "value": volume}],
        })
    };
    rig.publish("a.x", [event("vol1"), event("vol2")]);
    rig.settled();
    let query = "values:\"parameters.volume_name=vol2\" AND event_name:LUN.offline AND severity:notice AND \
                 node:\"east-01\" AND message:offline AND environment:prod AND @timestamp:[2026-05-06 TO 2026-05-07]";
    let [hit] = &server.search("tapline-*", query)[..] else { panic!("there is not one hit") };
    let document = &hit["_source"];
    assert_eq!(hit["_index"], format!("tapline-{}", document["received_at"].as_str().unwrap()[..10].replace('-', ".")));
    assert_eq!((&hit["_id"], &document["volume"]), (&document["id"], &json!("vol2")));
    assert_eq!((&document["@timestamp"], &document["@version"]), (&json!("2026-05-06T12:00:00Z"), &json!("1")));
}

#[test]
fn bodies_of_any_shape_share_an_index() {
    let Some(server) = OpenSearch::shared() else { return };
    let index = unique("shapes");
    let rig = rig(server, &format!("index = '{index}'\nfields.extra = '{{a}}'"));
    let bodies = [
        json!({"a": "2027-01-02", "log_message": "2027-01-02", "severity": "2027-01-02"}),
        json!({"a": 1, "severity": 2, "message": "text", "node": 3}),
        json!({"a": {"b": 1}, "a.b": "x", "": 1, ".": 2, "_id": 3, "severity": {"x": 1}, "log_message": [1]}),
        json!({"a": [1, "x", {"b": []}], "time": "-009999-01-03T00:00:00Z"}),
        json!({"severity": "é".repeat(20_000), "k".repeat(40_000): 1}),
        Value::from_iter((0..3000).map(|n| (format!("k{n}"), n))),
        (0..100).fold(json!(1), |inner, _| json!({"a": inner})),
        json!([1, 2]),
        json!("text"),
    ];
    rig.publish("a.x", bodies.clone());
    rig.settled();
    assert_eq!(rig.dead_letters(), [(); 0].map(|()| Value::Null));
    assert_eq!(server.search(&index, "*").len(), bodies.len());
}

#[test]
fn a_blocked_or_closed_index_holds_the_output() {
    let Some(server) = OpenSearch::shared() else { return };
    let index = unique("blocked");
    server.api(Method::PUT, &index, json!({"settings": {"index.blocks.write": true}})).unwrap();
    let rig = rig(server, &format!("index = '{index}'"));
    rig.publish("a.x", numbered(0..5));
    rig.faulty("cluster_block_exception");
    server.api(Method::PUT, &format!("{index}/_settings"), json!({"index.blocks.write": false})).unwrap();
    rig.settled();

    server.api(Method::POST, &format!("{index}/_close"), Value::Null).unwrap();
    rig.publish("a.x", numbered(5..10));
    rig.faulty("closed");
    server.api(Method::POST, &format!("{index}/_open"), Value::Null).unwrap();
    rig.settled();
    assert_eq!(server.search(&index, "*").len(), 10);
}

#[test]
fn a_missing_pipeline_holds_the_output() {
    let Some(server) = OpenSearch::shared() else { return };
    let index = unique("piped");
    server.api(Method::PUT, &index, json!({"settings": {"index.default_pipeline": "absent"}})).unwrap();
    let rig = rig(server, &format!("index = '{index}'"));
    rig.publish("a.x", numbered(0..5));
    rig.faulty("takes no documents now");
    server.api(Method::PUT, &format!("{index}/_settings"), json!({"index.default_pipeline": "_none"})).unwrap();
    rig.settled();
    assert_eq!(server.search(&index, "*").len(), 5);
}

#[test]
fn a_document_that_a_pipeline_refuses_is_a_letter_and_holds_no_other() {
    let Some(server) = OpenSearch::shared() else { return };
    let index = unique("judged");
    let pipeline = json!({"processors": [{"fail": {"if": "ctx.body.contains('2')", "message": "no twos"}}]});
    server.api(Method::PUT, &format!("_ingest/pipeline/{index}"), pipeline).unwrap();
    server.api(Method::PUT, &index, json!({"settings": {"index.default_pipeline": index}})).unwrap();
    let rig = rig(server, &format!("index = '{index}'"));
    rig.publish("a.x", numbered(0..5));
    rig.settled();
    assert_eq!(server.search(&index, "*").len(), 4);
    assert!(rig.dead_letters()[0]["reason"].as_str().unwrap().contains("no twos"));
}

#[test]
fn a_data_stream_or_an_index_that_is_made_again_gets_the_mapping() {
    let Some(server) = OpenSearch::shared() else { return };
    let [plain, stream] = ["again", "stream"].map(unique);
    let template = json!({"index_patterns": [stream], "data_stream": {}});
    server.api(Method::PUT, &format!("_index_template/{stream}"), template).unwrap();
    let renewals =
        [(&plain, Method::DELETE, plain.clone(), 2), (&stream, Method::POST, format!("{stream}/_rollover"), 4)];
    for (index, method, path, count) in renewals {
        let rig = rig(server, &format!("index = '{index}'"));
        let send_a_date_and_then_words = || {
            for text in ["2027-01-02", "words"] {
                rig.publish("a.x", [json!({"log_message": text})]);
                rig.settled();
            }
        };
        send_a_date_and_then_words();
        server.api(method, &path, Value::Null).unwrap();
        send_a_date_and_then_words();
        assert_eq!(server.search(index, "*").len(), count);
    }
}

#[test]
fn an_index_with_the_wrong_type_for_an_own_field_holds_the_output() {
    let Some(server) = OpenSearch::shared() else { return };
    let index = unique("typed");
    server.api(Method::PUT, &index, json!({"mappings": {"properties": {"message": {"type": "date"}}}})).unwrap();
    let rig = rig(server, &format!("index = '{index}'"));
    rig.publish("a.x", numbered(0..3));
    rig.faulty("wrong type for one of tapline's fields");
    server.api(Method::DELETE, &index, Value::Null).unwrap();
    rig.settled();
    assert_eq!(server.search(&index, "*").len(), 3);
}

#[test]
fn a_request_that_is_too_large_is_split_and_a_dead_node_is_passed_over() {
    let Some(server) = OpenSearch::shared() else { return };
    let (index, dead) = (unique("large"), Proxy::to(server.port));
    dead.set(Network::Down);
    let urls = [dead.port, server.port].map(|port| format!("http://127.0.0.1:{port}"));
    let rig = Rig::output(&format!("kind = 'elasticsearch'\nurl = {urls:?}\nindex = '{index}'"));
    let sizes = [200_000, 200_000, 600_000, 200_000, 200_000];
    rig.publish("a.x", sizes.map(|size| json!({"text": "x ".repeat(size / 2)})));
    rig.settled();
    assert_eq!((server.search(&index, "*").len(), rig.dead_letters().len()), (4, 1));
}

#[test]
fn either_login_is_sent_and_a_reply_that_is_not_the_bulk_apis_confirms_nothing() {
    let basic = "credentials = 'web'\n[credentials.web]\nusername = 'a'\npassword = 'b'";
    for (login, header) in [(basic, "Basic YTpi"), ("api_key = 'aWQ6a2V5'", "ApiKey aWQ6a2V5")] {
        let mock = Mock::start(|request| (StatusCode::OK, request.header("authorization").to_owned()));
        let rig = Rig::output(&format!("kind = 'elasticsearch'\nurl = '{}/prefix/'\n{login}", mock.url()));
        rig.publish("a.x", numbered(0..1));
        assert!(!rig.faulty("no bulk reply").contains(header));
        assert!(mock.requests().iter().all(|request| request.header("authorization") == header));
        assert!(mock.requests()[1].target.starts_with("/prefix/_bulk?"));
        assert!(rig.lag() > 0);
    }
}
