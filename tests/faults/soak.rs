//! Cuts, freezes, detaches and `kill -9` in a seeded order, under load.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use crate::support::cluster::Act;
use crate::support::*;

const CONNECTION: &str = "initial_reconnect_delay = '10ms'\nmax_reconnect_delay = '50ms'\nlink_timeout = '500ms'";

/// Returns the resident memory after each fault of the second half, in which the process is not killed.
fn soak(faults: u64, events_each: u64) -> Vec<u64> {
    let seed = std::env::var("TAPLINE_SEED").map_or(1, |seed| seed.parse().unwrap());
    let (mut random, mut memory, mut tally) = (fastrand::Rng::with_seed(seed), Vec::new(), [0; 5]);
    let (cluster, mut gateway) = wired(CONNECTION, "");
    for fault in 0..faults {
        cluster.emit(fault * events_each..(fault + 1) * events_each);
        // Strike while part of this round is in flight.
        let left = random.u64(events_each / 4..events_each) as usize;
        let began = std::time::Instant::now();
        while cluster.backlog() > left {
            assert!(began.elapsed() < PATIENCE, "stuck before fault {fault}");
            std::thread::sleep(std::time::Duration::from_micros(200));
        }
        let (may_kill, attaches) = (fault < faults / 2, cluster.state().attaches.len());
        let kind = random.usize(..if may_kill { 7 } else { 4 }).min(4);
        match kind {
            0 => cluster.cut(),
            1 => cluster.freeze(),
            2 => cluster.act("ems", Act::Detach),
            3 => cluster.act("ems", Act::EndSession),
            _ => {
                gateway.kill();
                gateway.run();
            }
        }
        tally[kind] += 1;
        until("a new attach", || cluster.state().attaches.len() > attaches);
        memory.extend((!may_kill).then(|| gateway.process().megabytes("VmRSS")));
    }
    cluster.drained();
    cluster.assert_never_closed();

    let mut replay = gateway.command(&["replay", "ontap.>"]).stdout(Stdio::piped()).spawn().unwrap();
    let mut stored = 0;
    for line in BufReader::new(replay.stdout.take().unwrap()).lines().map(Result::unwrap) {
        assert!(line.ends_with(&format!("\"body\":{}}}", events::body(stored))), "in place of event {stored}: {line}");
        stored += 1;
    }
    assert!(replay.wait().unwrap().success());
    assert_eq!((stored, cluster.accepted()), (faults * events_each, faults * events_each));
    println!("seed {seed}: {stored} events stored once and in order; cuts, freezes, detaches, ends, kills: {tally:?}");
    memory
}

#[test]
fn a_short_night() {
    soak(30, 2000);
}

#[test]
#[ignore = "takes minutes; docs/reliability.md has the command"]
fn a_long_night() {
    let memory = soak(1000, 5000);
    let peaks: Vec<_> = memory.chunks(100).map(|chunk| *chunk.iter().max().unwrap()).collect();
    println!("most MB resident in each 100 faults of the last process: {peaks:?}");
    assert!(peaks[4] <= peaks[1] + 4, "memory grows");
}
