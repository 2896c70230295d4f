//! `kind = "amqp"`: durable messages to any AMQP 1.0 broker, through fe2o3-amqp's `Sender`.

mod compose;
mod connection;
mod socket;

use async_trait::async_trait;
use fe2o3_amqp::link::SendError;
use fe2o3_amqp::link::delivery::DeliveryFut;
use fe2o3_amqp::types::definitions::{AmqpError, Error, ErrorCondition};
use fe2o3_amqp::types::messaging::{Modified, Outcome, Rejected};
use fe2o3_amqp::types::primitives::Value;
use futures_util::future::join;
use tokio::sync::mpsc;

use super::destination::{Destination, Fate, Setback};
use crate::amqp::describe;
use crate::config::output::{AmqpOutput, Unroutable};
use crate::fabric::Delivery;
use connection::Connection;

pub struct Broker {
    name: String,
    settings: AmqpOutput,
    /// Taken out while it is in use, so that a failure or a timeout drops it.
    connection: Option<Connection>,
    /// How many connections were tried, which picks the next endpoint.
    tries: usize,
}

enum Sent {
    To(String, DeliveryFut<Result<Outcome, SendError>>),
    Refused(String),
}

impl Broker {
    pub fn new(name: &str, settings: &AmqpOutput) -> Self {
        Self { name: name.into(), settings: settings.clone(), connection: None, tries: 0 }
    }

    /// The address of the link for a message with this address. One link with none serves all of a template's.
    fn target<'a>(&self, address: &'a str) -> Option<&'a str> {
        let is_fixed = self.settings.address.as_ref().is_some_and(|address| address.literal().is_some());
        (is_fixed || !self.settings.anonymous_relay).then_some(address)
    }

    /// Hands messages to their links, until the connection has as many links as it may.
    async fn transfer(
        &self,
        connection: &mut Connection,
        batch: &[Delivery],
        sent: mpsc::UnboundedSender<Sent>,
    ) -> Result<(), String> {
        let mut draft = compose::Draft::default();
        for Delivery { message, loss_gap, .. } in batch {
            let fields = message.fields();
            let address = self.settings.address.as_ref().map(|address| compose::address(address, &fields));
            let address = address.unwrap_or_default();
            let target = self.target(&address);
            let to = target.is_none().then_some(&*address);
            let message = draft.fill(&fields, *loss_gap, self.settings.format, to);
            _ = sent.send(match (message, connection.link(target).await) {
                (Err(reason), _) => Sent::Refused(reason),
                (Ok(message), Ok(sender)) => match sender.send_batchable_ref(message).await {
                    Ok(outcome) => Sent::To(address, outcome),
                    Err(SendError::MessageSizeExceeded(size)) => {
                        Sent::Refused(format!("the broker takes messages of up to {} bytes", size.max_size))
                    }
                    Err(error) => return Err(connection::explain(&error)),
                },
                (_, Err(refusal)) if refusal.is_missing && self.settings.unroutable == Unroutable::DeadLetter => {
                    Sent::Refused(refusal.reason)
                }
                (_, Err(refusal)) => return Err(refusal.reason),
            });
            if !connection.has_room() {
                break;
            }
        }
        Ok(())
    }

    /// Gives each message that was sent its fate, and returns the first reason to hold one.
    async fn settle(
        &self,
        mut unsettled: mpsc::UnboundedReceiver<Sent>,
        fates: &mut [Option<Fate>],
    ) -> Result<Option<String>, String> {
        let mut held = None;
        for fate in fates {
            *fate = match unsettled.recv().await {
                Some(Sent::To(address, outcome)) => {
                    let outcome = outcome.await.map_err(|error| connection::explain(&error))?;
                    self.judge(outcome, &address).map_err(|reason| held.get_or_insert(reason)).ok()
                }
                Some(Sent::Refused(reason)) => Some(Fate::Refused(reason)),
                None => break,
            };
        }
        Ok(held)
    }

    /// A message's fate, or the reason to hold it.
    fn judge(&self, outcome: Outcome, address: &str) -> Result<Fate, String> {
        let unroutable = || {
            let reason = format!("the broker has no queue for {address}; bind one, or narrow `topics`");
            if self.settings.unroutable == Unroutable::Hold { Err(reason) } else { Ok(Fate::Refused(reason)) }
        };
        match outcome {
            Outcome::Accepted(_) => Ok(Fate::Delivered),
            Outcome::Released(_) | Outcome::Modified(Modified { undeliverable_here: Some(true), .. }) => unroutable(),
            Outcome::Rejected(Rejected { error: Some(error) }) => {
                let reason = format!("the broker rejected a message for {address}: {}", describe(Some(&error)));
                match condition(&error) {
                    Some(AmqpError::NotFound) => unroutable(),
                    Some(
                        AmqpError::InternalError
                        | AmqpError::UnauthorizedAccess
                        | AmqpError::ResourceLimitExceeded
                        | AmqpError::ResourceLocked
                        | AmqpError::ResourceDeleted,
                    ) => Err(reason),
                    _ if is_unavailable(&error) => Err(reason),
                    _ => Ok(Fate::Refused(reason)),
                }
            }
            // Up to 4.2, RabbitMQ gives no reason when a queue is full or down.
            _ => Err(format!("the broker did not take a message for {address}; see whether its queue is full or down")),
        }
    }
}

fn condition(error: &Error) -> Option<&AmqpError> {
    if let ErrorCondition::AmqpError(condition) = &error.condition { Some(condition) } else { None }
}

/// From 4.3, this is how RabbitMQ tells a queue that is down from a bad address, which has the same condition.
fn is_unavailable(error: &Error) -> bool {
    let reason = error.info.as_ref().and_then(|info| info.get("reason"));
    matches!(reason, Some(Value::Symbol(reason)) if reason.as_str() == "unavailable")
}

#[async_trait]
impl Destination for Broker {
    async fn open(&mut self) -> Result<(), Setback> {
        let mut connection = match self.connection.take().filter(Connection::is_usable) {
            Some(connection) => connection,
            None => {
                let endpoints = &self.settings.endpoints;
                let endpoint =
                    endpoints.get(self.tries % endpoints.len().max(1)).ok_or("there is no `url`".to_owned())?;
                self.tries += 1;
                Connection::open(&self.name, &self.settings, endpoint).await?
            }
        };
        // A link that does not hang on any message is attached now, so that a wrong address shows at once.
        let fixed = self.settings.address.as_ref().and_then(|address| address.literal());
        if fixed.is_some() || self.settings.anonymous_relay {
            connection.link(fixed).await.map_err(|refusal| refusal.reason)?;
        }
        self.connection = Some(connection);
        Ok(())
    }

    async fn send(&mut self, batch: &[Delivery], fates: &mut [Option<Fate>]) -> Result<(), Setback> {
        let mut connection = self.connection.take().ok_or("the connection was lost".to_owned())?;
        let (lost, (sent, unsettled)) = (connection.socket.lost(), mpsc::unbounded_channel());
        // Side by side, so that what the broker has confirmed counts even if it then stops giving credit.
        let exchange = join(self.transfer(&mut connection, batch, sent), self.settle(unsettled, fates));
        let (transferred, settled) = tokio::select! {
            results = exchange => results,
            reason = lost => return Err(reason.into()),
        };
        let held = settled?;
        transferred?;
        self.connection = Some(connection);
        held.map_or(Ok(()), |reason| Err(reason.into()))
    }

    async fn close(&mut self) {
        if let Some(connection) = self.connection.take() {
            connection.close().await;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_queue_that_is_down_holds_a_message_and_a_bad_address_does_not() {
        let judge = |info| {
            let error = Some(Error::new(AmqpError::PreconditionFailed, None, info));
            Broker::new("o", &AmqpOutput::default()).judge(Outcome::Rejected(Rejected { error }), "/queues/q")
        };
        assert!(judge(Some([("reason".into(), Value::Symbol("unavailable".into()))].into_iter().collect())).is_err());
        assert!(matches!(judge(None), Ok(Fate::Refused(_))));
    }
}
