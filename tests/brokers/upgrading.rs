//! A store that version 0.2.0 wrote. `tests/released/README.md` says what is in it.

use crate::support::*;
use crate::{BRISK, jms};

const ERRORS: &str = "filter = \"severity IN ('notice', 'error')\"";

fn upgraded(config: &str) -> Gateway {
    let gateway = Gateway::new(&format!("{config}\n[fabric]\nmax_age = '36500d'"));
    std::fs::create_dir(gateway.path("tapline-data")).unwrap();
    let released = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/released/v1-fabric.db");
    std::fs::copy(released, gateway.path("tapline-data/fabric.db")).unwrap();
    gateway
}

#[test]
fn its_events_keep_their_ids_and_are_not_stored_again() {
    let cluster = Cluster::start(jms());
    let mut gateway = upgraded(&cluster.config(BRISK, ERRORS));
    gateway.run();
    gateway.until_state("ems", "attached");
    let before = gateway.replay("ontap.>");
    assert_eq!(before[0]["id"], "2d63ab78614879878bb93f91d0253da0");
    cluster.emit(0..8);
    assert_holds(&cluster, &gateway, [0, 1, 2, 4, 5, 6]);
    assert_eq!(gateway.replay("ontap.>")[..3], before);
}

#[test]
fn its_subscription_is_emptied_before_a_new_filter_applies() {
    let (cluster, mut earlier) = wired_to(jms(), BRISK, ERRORS);
    earlier.stop();
    cluster.emit(4..8);
    let mut gateway = upgraded(&cluster.config(BRISK, "filter = \"severity = 'alert'\""));
    gateway.run();
    assert_holds(&cluster, &gateway, [0, 1, 2, 4, 5, 6]);
}

#[test]
fn its_refused_login_still_counts() {
    let [east, west] = [(); 2].map(|()| Cluster::start(jms()));
    let more = format!(
        "connection = 'east'\n{ERRORS}\n[credentials.stale]\nusername = 'other'\npassword = 'stale'\n\
         [[connection]]\nname = 'west'\nurl = '{}'\ncredentials = 'stale'",
        west.url()
    );
    let mut gateway = upgraded(&east.config(BRISK, &more));
    for _ in 0..2 {
        gateway.run();
        gateway.until_health_says("no more tries");
        gateway.stop();
    }
    assert!(west.state().logins.is_empty());
}
