//! What only a shared fabric has: several gateways, and a bucket.

use serde_json::{Value, json};

use crate::nats::Nats;
use crate::rig::{Fabric, PLAIN, RULED};
use crate::rules::{assert_each_applied_once, toggles};
use crate::support::{RUNTIME, until};

#[test]
fn one_gateway_applies_the_rules_and_another_takes_over() {
    let Some(fabric) = Nats::single().map(Fabric::Nats) else { return };
    let mut gateways = fabric.gateways(RULED);
    until("one to be active", || {
        gateways.sort_by_key(|gateway| gateway.part("c")["gauges"]["active"].as_u64());
        gateways[1].part("c")["gauges"]["active"] == 1
    });
    gateways[0].emit("t.a", toggles(0..4000));
    until("progress", || gateways[0].version() > 0);
    assert_eq!(gateways[0].part("c")["counters"]["changes"], 0);
    gateways[1].kill();
    gateways[0].emit("t.a", toggles(4000..7000));
    assert_each_applied_once(&gateways[0], 7000);
}

fn bucket_bytes(fabric: &Fabric) -> u64 {
    let Fabric::Nats(nats) = fabric else { unreachable!() };
    RUNTIME.block_on(async {
        let client = async_nats::connect(nats.nodes[0].url()).await.unwrap();
        let reply = client.request("$JS.API.STREAM.LIST", "".into()).await.unwrap();
        let list: Value = serde_json::from_slice(&reply.payload).unwrap();
        let is_bucket = |stream: &&Value| stream["config"]["name"].as_str().unwrap().starts_with("KV_");
        list["streams"].as_array().unwrap().iter().find(is_bucket).unwrap()["state"]["bytes"].as_u64().unwrap()
    })
}

#[test]
fn the_bucket_stays_small_and_is_all_that_a_gateway_needs() {
    let Some(fabric) = Nats::single().map(Fabric::Nats) else { return };
    let config = format!("{PLAIN}history = 2\n");
    let (a, mut absent) = (fabric.gateway(&config), fabric.gateway(&config));
    ["stays", "goes"].iter().chain(&["stays"]).for_each(|key| _ = absent.put(key, 1));
    absent.kill();
    a.must("DELETE", "/keys/goes", "");
    let noise = || std::iter::repeat_with(fastrand::alphanumeric).take(50_000).collect::<String>();
    (0..120).for_each(|n| _ = a.put(&format!("k{}", n % 3), noise()));
    until("compaction", || bucket_bytes(&fabric) < 2_500_000);
    let expected = (a.must("GET", "", ""), a.must("GET", "/history/stays", ""), a.must("GET", "/history/k1", ""));
    assert_eq!((&expected.0["size"], expected.1.as_array().unwrap().len()), (&json!(4), 2));
    drop(a);
    absent.run();
    for b in [absent, fabric.gateway("")] {
        assert!(
            (b.must("GET", "", ""), b.must("GET", "/history/stays", ""), b.must("GET", "/history/k1", "")) == expected
        );
        assert_eq!(b.must("PUT", "/keys/goes?time=2020-01-01T00:00:00Z", "1")["changed"], false);
    }
    fabric.gateway("").must("DELETE", "", "");
    assert!(bucket_bytes(&fabric) < 20_000);
}

#[test]
fn without_nats_a_gateway_starts_and_gives_no_stale_answer() {
    let Some(mut fabric) = Nats::single().map(Fabric::Nats) else { return };
    let mut gateway = fabric.gateway(PLAIN);
    gateway.put("k", 1);
    let Fabric::Nats(nats) = &mut fabric else { unreachable!() };
    nats.nodes[0].kill();
    assert_eq!(gateway.api("GET", "/api/channels/c/keys/k", "").0, 503);
    gateway.stop();
    gateway.run();
    assert_eq!(gateway.api("GET", "/api/channels/c/keys/k", "").0, 503);
    nats.nodes[0].start();
    gateway.until_keys(&["k"]);
    until("health", || !gateway.get("/healthz").1.contains("degraded"));
}
