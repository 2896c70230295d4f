//! More receivers than the server has sessions, and going back to the first host.

use crate::support::cluster::Act;
use crate::support::*;
use crate::{BRISK, in_parallel, qpidd, reload};

#[test]
fn receivers_that_share_sessions_come_and_go_with_no_loss() {
    in_parallel([qpidd(), Options { broker: Broker::ActiveMq, ..Options::default() }], |options| {
        let others: String = (1..7).map(|n| format!("[[receiver]]\nname = 'r{n}'\ntopic = 'ontap.ems'\n")).collect();
        let (cluster, mut gateway) = wired_to(Options { channel_max: Some(1), ..options }, BRISK, &others);
        cluster.emit(0..500);
        gateway.order("receiver detach r1");
        gateway.until_state("r1", "detached");
        cluster.emit(500..1000);
        cluster.act("r2", Act::Detach);
        cluster.act("r3", Act::EndSession);
        reload(&gateway, &cluster.config(BRISK, &format!("credit = 9\n{others}")));
        gateway.order("receiver attach r1");
        gateway.order("receiver close r6");
        gateway.until_state("r6", "closed");
        gateway.stop();
        cluster.emit(1000..1100);
        gateway.run();
        cluster.drained();
        for name in ["ems", "r1", "r2", "r3", "r4", "r5"] {
            assert!(events::indexes(&gateway.replay(&format!("ontap.east.{name}"))).into_iter().eq(0..1100), "{name}");
        }
        assert_eq!(cluster.state().subscriptions.len(), 6);
    });
}

#[test]
fn a_connection_goes_back_to_its_first_host_only_if_told_to() {
    in_parallel([true, false], |goes_back| {
        let [first, second] = [(); 2].map(|()| Cluster::start(Options::default()));
        first.state().silence = Some(Silence::Accept);
        let failback = if goes_back { "failback_interval = '200ms'" } else { "" };
        let keys = format!("{BRISK}\nconnect_timeout = '2s'\nurl = {:?}\n{failback}", [first.url(), second.url()]);
        let gateway = Gateway::start(&cluster::config(&keys, ""));
        let is_on = |host: &Cluster| gateway.status()["connections"][0]["host"] == format!("{}/ontapmsg", host.url());
        until("the second host", || is_on(&second) && gateway.is_ready());
        pause(2500);
        assert_eq!(second.state().attaches.len(), 1, "it left for a host that is still down");

        first.state().silence = None;
        if goes_back {
            until("the first host", || is_on(&first) && gateway.is_ready());
            second.assert_never_closed();
        } else {
            pause(1000);
            assert!(is_on(&second) && first.state().logins.is_empty());
        }
    });
}
