//! `tapline status`.

use super::{Client, group, print};
use crate::config::Size;
use crate::server::report::{FabricReport, StatusReport};
use crate::status::{ConnectionReport, PartReport, ReceiverReport, label};

#[derive(clap::Args)]
pub struct Args {
    /// Print one JSON object, as /api/status gives it
    #[arg(long)]
    json: bool,
}

pub async fn run(args: Args, client: Client) -> anyhow::Result<()> {
    let status: StatusReport = client.get(&["api", "status"]).await?;
    if args.json {
        return print::json(&status).await;
    }
    let receivers =
        status.connections.iter().flat_map(|on| on.receivers.iter().map(|receiver| receiver_row(on, receiver)));
    let sections = [
        vec![format!("tapline {}: {}", status.version, status.status), fabric_line(&status.fabric)],
        print::table(
            ["CONNECTION", "STATE", "FOR", "RECONNECTS", "HOST", "NOTE"],
            status.connections.iter().map(connection_row),
        ),
        print::table(
            ["RECEIVER", "STATE", "CREDIT", "UNSETTLED", "RATE/S", "RECEIVED", "ACCEPTED", "LAST", "NOTE"],
            receivers,
        ),
        group::table(&status.groups),
        print::table(["PART", "COUNTS", "STATE"], status.parts.iter().map(part_row)),
    ];
    print::lines(sections.into_iter().filter(|lines| !lines.is_empty()).collect::<Vec<_>>().join(&String::new())).await
}

fn fabric_line(FabricReport { kind, fault, max_bytes, retained }: &FabricReport) -> String {
    let retained = retained
        .map(|span| format!(", {} messages, {} of {}", span.next - span.first, Size(span.bytes), Size(*max_bytes)));
    format!("fabric: {kind}{}; {}", retained.unwrap_or_default(), fault.as_deref().unwrap_or("takes writes"))
}

fn connection_row(connection: &ConnectionReport) -> [String; 6] {
    let ConnectionReport { name, state, reason, since, host, reconnects, holder, .. } = connection;
    let notes: Vec<_> = holder.iter().map(|holder| format!("held by {holder}")).chain(reason.clone()).collect();
    [
        name.clone(),
        label(state),
        print::age(Some(*since)),
        reconnects.to_string(),
        host.clone().unwrap_or("-".into()),
        notes.join("; "),
    ]
}

fn receiver_row(connection: &ConnectionReport, receiver: &ReceiverReport) -> [String; 9] {
    let counts = receiver.counts;
    let places = [("filter", receiver.filter_runs_on), ("where", receiver.where_runs_on)];
    let places = places.into_iter().filter_map(|(key, place)| Some(format!("{key} on the {}", label(place?))));
    let set_aside = [
        (counts.filtered, "filtered"),
        (counts.unknown, "unknown"),
        (counts.duplicate, "duplicate"),
        (counts.dropped, "dropped"),
        (counts.dead, "dead"),
    ];
    let set_aside =
        set_aside.into_iter().filter(|(count, _)| *count > 0).map(|(count, what)| format!("{count} {what}"));
    let notes: Vec<_> =
        receiver.reason.iter().chain(&receiver.trouble).cloned().chain(places).chain(set_aside).collect();
    [
        format!("{}/{}", connection.name, receiver.name),
        label(receiver.state),
        receiver.credit.to_string(),
        receiver.unsettled.to_string(),
        format!("{:.1}", receiver.rate),
        counts.received.to_string(),
        counts.accepted.to_string(),
        print::age(receiver.last_event_at),
        notes.join("; "),
    ]
}

fn part_row(part: &PartReport) -> [String; 3] {
    let counts: Vec<_> =
        part.gauges.iter().chain(&part.counters).map(|(what, count)| format!("{count} {what}")).collect();
    [format!("{} {}", part.kind, part.name), counts.join(", "), part.fault.clone().unwrap_or("ok".into())]
}
