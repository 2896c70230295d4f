//! Made-up events in the shape of EMS records. Most problems that they raise, they later clear.

use serde_json::{Map, json};

use crate::message::{Message, Origin, compose, now};

/// An event's name, severity and words.
type Kind = (&'static str, &'static str, &'static str);

struct Problem {
    raise: Kind,
    clear: Option<Kind>,
    /// Each with the start of its value, which ends in the subject's number. The first goes into the words.
    parameters: &'static [(&'static str, &'static str)],
}

const PROBLEMS: [Problem; 7] = [
    Problem {
        raise: ("LUN.offline", "notice", "was taken offline"),
        clear: Some(("LUN.online", "notice", "was brought online")),
        parameters: &[
            ("lun_path", "/vol/sql/lun"),
            ("volume_name", "sql"),
            ("object_uuid", "7c1e09a4-52d6-4b3f-a0c8-91f2d4e6b70"),
        ],
    },
    Problem {
        raise: ("wafl.vvol.offline", "informational", "has been set offline"),
        clear: Some(("wafl.vvol.online", "informational", "is online")),
        parameters: &[("name", "home"), ("volident", "@vserver:3b9d52c0-")],
    },
    Problem {
        raise: ("object.store.unavailable", "emergency", "cannot be reached"),
        clear: Some(("object.store.available", "notice", "can be reached again")),
        parameters: &[("configname", "cold-tier-"), ("node_uuid", "e41b7a90-6c2f-4d85-b317-0a5c8e2f9d1")],
    },
    Problem {
        raise: ("hm.alert.raised", "alert", "has a health alert"),
        clear: Some(("hm.alert.cleared", "notice", "is healthy again")),
        parameters: &[("alerting_resource", "shelf-"), ("alert_id", "DualPathToDiskShelf_Alert")],
    },
    Problem {
        raise: ("sms.status.out.of.sync", "error", "is out of sync"),
        clear: Some(("sms.status.in.sync", "notice", "is back in sync")),
        parameters: &[("dstpath", "dr:mirror"), ("relationship_id", "0f6a3d1c-84be-47a2-9e50-c7d13b8a2e4")],
    },
    Problem {
        raise: ("monitor.volume.nearlyFull", "error", "is nearly full"),
        clear: None,
        parameters: &[("name", "projects"), ("percent_full_blocks", "9")],
    },
    Problem { raise: ("monitor.volume.full", "alert", "is full"), clear: None, parameters: &[("name", "backups")] },
];

const SUBJECTS: usize = 3;

#[derive(Default)]
pub struct Generator {
    index: u64,
    is_raised: [[bool; SUBJECTS]; PROBLEMS.len()],
}

impl Generator {
    pub fn next_message(&mut self) -> Message {
        let (which, subject) = (fastrand::usize(..PROBLEMS.len()), fastrand::usize(..SUBJECTS));
        let (problem, is_raised) = (&PROBLEMS[which], &mut self.is_raised[which][subject]);
        let (name, severity, words) = problem.clear.filter(|_| *is_raised).unwrap_or(problem.raise);
        (*is_raised, self.index) = (!*is_raised, self.index + 1);

        let (node, value) = (format!("demo-0{}", 1 + subject % 2), |start| format!("{start}{}", subject + 5));
        let parameters = problem.parameters.iter().map(|(name, start)| json!({ "name": name, "value": value(start) }));
        let record = json!({
            "node": { "name": node, "uuid": format!("9a2c6f18-30de-4b71-8c45-6e0d1f7b3a2{}", subject % 2) },
            "index": self.index,
            "time": format!("{:.0}", now()),
            "message": { "name": name, "severity": severity },
            "source": "notifyd",
            "parameters": parameters.collect::<Vec<_>>(),
            "log_message": format!("{name}: {} {words}.", value(&problem.parameters[0].1)),
        });
        let properties = Map::from_iter(
            [("severity", severity), ("name", name), ("node", &node)].map(|(k, v)| (k.into(), v.into())),
        );
        let amqp = compose::text(Some(&format!("ems-{}", self.index)), &properties, &record.to_string());
        Message::new("ontap.ems", Origin::local("cluster", "ems"), amqp)
    }
}
