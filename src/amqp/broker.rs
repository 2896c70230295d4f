//! The brokers whose habits matter to a receiver, known by the product that they name in their open.

use super::types::performatives::Open;
use super::types::primitives::{Symbol, Value};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Broker {
    Qpidd,
    ActiveMq,
    RabbitMq,
    #[default]
    Other,
}

impl Broker {
    pub fn of(peer: &Open) -> Self {
        let product = peer.properties.as_ref().and_then(|properties| properties.get(&Symbol::from("product")));
        let product = match product {
            Some(Value::String(name)) => name.as_str(),
            Some(Value::Symbol(name)) => name.as_str(),
            _ => "",
        };
        match product {
            "qpid-cpp" => Self::Qpidd,
            "ActiveMQ" => Self::ActiveMq,
            "RabbitMQ" => Self::RabbitMq,
            _ => Self::Other,
        }
    }

    /// Whether credit may be taken back. If that crosses a delivery, qpidd's falls below zero, and it sends without end.
    pub fn can_lose_credit(self) -> bool {
        self != Self::Qpidd
    }

    /// Whether a durable subscription is known to outlast a detach. qpidd deletes it, and so may a server that does
    /// not name itself. Every broker keeps it when its session ends, but ActiveMQ then sends accepted events again.
    pub fn keeps_subscription_on_detach(self) -> bool {
        matches!(self, Self::ActiveMq | Self::RabbitMq)
    }
}
