//! What a filter costs for each event: `cargo bench --profile profiling --bench filter`.

use std::hint::black_box;
use std::time::{Duration, Instant};

use serde_json::json;
use tapline::filter::{Filter, NameWatch};
use tapline::message::{Fields, Message, Origin, Sections, compose};

const KINDS: [(&str, &str); 6] = [
    ("LUN.offline", "notice"),
    ("LUN.online", "notice"),
    ("monitor.volume.nearlyFull", "error"),
    ("monitor.volume.full", "alert"),
    ("wafl.vvol.offline", "informational"),
    ("object.store.unavailable", "emergency"),
];

const FILTERS: [&str; 7] = [
    "TRUE",
    "severity IN ('alert', 'emergency')",
    "name LIKE 'LUN.%'",
    "severity <> 'notice' AND index > 100",
    "message.name LIKE 'LUN.%'",
    "message.name LIKE 'monitor.%' AND CAST(parameters.percent_full_blocks AS INTEGER) > 90",
    "node.name = 'east-01' OR source = 'mgwd' OR parameters.vserver_uuid IS NULL OR log_message LIKE '%fan%'",
];

fn event(index: usize) -> Message {
    let (name, severity) = KINDS[index % KINDS.len()];
    let (node, uuid) = (format!("east-0{}", index % 4), "5d1c0a52-77aa-4e1b-9c1d-000000000001");
    let record = json!({
        "node": {"name": node, "uuid": uuid},
        "index": index,
        "time": "2027-01-02T12:00:00+00:00",
        "message": {"name": name, "severity": severity},
        "source": "notifyd",
        "parameters": [
            {"name": "name", "value": format!("volume_{index}")},
            {"name": "vserver_uuid", "value": uuid},
            {"name": "percent_full_blocks", "value": (index % 100).to_string()},
        ],
        "log_message": format!("{name}: Volume volume_{index}@vserver:{uuid} is using {}% of its space.", index % 100),
        "_links": {"self": {"href": format!("/api/support/ems/events/{node}/{index}")}},
    });
    let properties = json!({"severity": severity, "name": name, "node": node, "index": index});
    let amqp = compose::text(Some(&format!("ems-{index}")), properties.as_object().unwrap(), &record.to_string());
    Message::new("ontap.ems", Origin::local("east", "ems"), amqp)
}

fn main() {
    let messages: Vec<_> = (0..600).map(event).collect();
    // The pipeline finds a message's sections whether or not it has a filter.
    let events: Vec<_> = messages.iter().map(|message| (message, Sections::of(&message.amqp))).collect();
    println!("ns/event  passed  filter");
    for source in FILTERS {
        let filter: Filter = source.parse().unwrap();
        let mut watch = NameWatch::new(&filter);
        let mut passed = 0;
        let round = |_| {
            let start = Instant::now();
            passed = 0;
            for &(message, sections) in black_box(&events) {
                let fields = Fields::new(message, sections);
                passed += usize::from(filter.passes(&fields));
                black_box(watch.observe(&fields));
            }
            start.elapsed()
        };
        // Rounds are short, so the median one was not interrupted.
        let mut rounds: Vec<Duration> = (0..1001).map(round).collect();
        rounds.sort();
        let cost = rounds[rounds.len() / 2].as_nanos() / events.len() as u128;
        println!("{cost:8}  {:5}%  {source}", passed * 100 / events.len());
    }
}
