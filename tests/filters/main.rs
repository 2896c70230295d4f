//! The filter language: its meaning, its errors, its agreement with ActiveMQ, and its command.

mod activemq;
mod command;
mod generate;
mod language;
mod mistakes;
#[path = "../support/needs.rs"]
mod needs;
mod watch;

use serde_json::Value;
use tapline::filter::{Filter, Verdict};
use tapline::message::{Message, Origin, compose};

fn event(properties: &Value, body: &str) -> Message {
    let amqp = compose::text(Some("ems-7"), properties.as_object().unwrap(), body);
    Message::new("ontap.east.ems", Origin::local("east", "ems"), amqp)
}

fn filter(source: &str) -> Filter {
    source.parse().unwrap_or_else(|error| panic!("{error}"))
}

/// `T`, `F` or `U`.
fn letter(verdict: Verdict) -> char {
    verdict.to_string().remove(0)
}
