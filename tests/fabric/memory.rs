//! The fabric's memory, and its leases as one gateway sees them.

use bytes::Bytes;

use crate::rig::*;

on_both_fabrics!(
    a_write_needs_the_revision_that_it_expects,
    names_are_any_text_and_outlast_a_restart,
    of_racing_writers_one_wins,
    a_lone_gateway_gets_each_lease_again_and_again,
);

async fn a_write_needs_the_revision_that_it_expects(keys: &str) {
    let rig = Rig::working(keys).await;
    let (memory, key) = (rig.fabric.memory(), "test.a");
    let put = async |value: &'static str, expected| memory.put(key, value.into(), expected).await.unwrap();
    assert_eq!((memory.get(key).await.unwrap(), put("x", Some(9)).await), (None, None));
    let first = put("one", Some(0)).await.unwrap();
    assert_eq!(put("x", Some(0)).await, None);
    let second = put("", Some(first)).await.unwrap();
    assert_eq!(put("x", Some(first)).await, None);
    assert_eq!(memory.get(key).await.unwrap().map(|entry| (entry.value, entry.revision)), Some((Bytes::new(), second)));
    memory.delete(key).await.unwrap();
    memory.delete(key).await.unwrap();
    assert_eq!((memory.get(key).await.unwrap(), put("x", Some(second)).await), (None, None));
    assert!(![first, second].contains(&put("three", Some(0)).await.unwrap()));
}

async fn names_are_any_text_and_outlast_a_restart(keys: &str) {
    let rig = Rig::working(keys).await;
    let long = "é".repeat(250);
    let mut names = ["", "a", "a.b", "a b\r\n", "*", ">", "=", "a=", "=2E", "%41", "..", "A/b", &long]
        .map(|name| format!("test.{name}"));
    for name in names.iter().map(String::as_str).chain(["tests.a", "tes.t"]) {
        rig.fabric.memory().remember(name, &name).await.unwrap();
    }
    let identity = rig.fabric.identity().await.unwrap();
    let rig = rig.reopen(keys).await;
    names.sort();
    let listed = rig.fabric.memory().list("test.").await.unwrap();
    assert_eq!(Vec::from_iter(listed.iter().map(|(key, _)| key.clone())), names);
    assert!(listed.iter().all(|(key, entry)| entry.parse::<String>().unwrap() == *key));
    assert_eq!(rig.fabric.memory().list("none.").await.unwrap(), []);
    assert_eq!(rig.fabric.identity().await.unwrap(), identity);
}

async fn of_racing_writers_one_wins(keys: &str) {
    let rig = Rig::working(keys).await;
    let writes = (0..50).map(|_| rig.fabric.memory().put("test.a", "x".into(), Some(0)));
    assert_eq!(futures_util::future::try_join_all(writes).await.unwrap().iter().flatten().count(), 1);
}

async fn a_lone_gateway_gets_each_lease_again_and_again(keys: &str) {
    let rig = Rig::working(keys).await;
    for _ in 0..3 {
        let leases = soon("the leases", async { tokio::join!(rig.fabric.lease("a"), rig.fabric.lease("b")) }).await;
        assert!(!leases.0.revoked.is_cancelled() && !leases.1.revoked.is_cancelled());
    }
}
