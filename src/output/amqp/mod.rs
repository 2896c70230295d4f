//! `kind = "amqp"`: durable messages to any AMQP 1.0 broker, through fe2o3-amqp's `Sender`.

mod compose;
mod connection;
mod socket;

use async_trait::async_trait;
use fe2o3_amqp::link::SendError;
use fe2o3_amqp::types::definitions::{AmqpError, Error, ErrorCondition};
use fe2o3_amqp::types::messaging::{Modified, Outcome, Rejected};
use futures_util::FutureExt;

use super::destination::{Destination, Fate, Setback};
use crate::config::output::{AmqpOutput, Unroutable};
use crate::fabric::Delivery;
use connection::{Connection, describe};

pub struct Broker {
    name: String,
    settings: AmqpOutput,
    /// Taken out while it is in use, so that a failure or a timeout drops it.
    connection: Option<Connection>,
    /// How many connections were tried, which picks the next endpoint.
    tries: usize,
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
                let reason = format!("the broker rejected a message for {address}: {}", describe(&error));
                match condition(&error) {
                    Some(AmqpError::NotFound) => unroutable(),
                    Some(
                        AmqpError::InternalError
                        | AmqpError::UnauthorizedAccess
                        | AmqpError::ResourceLimitExceeded
                        | AmqpError::ResourceLocked
                        | AmqpError::ResourceDeleted,
                    ) => Err(reason),
                    _ => Ok(Fate::Refused(reason)),
                }
            }
            // RabbitMQ gives no reason when a queue is full or down.
            _ => Err(format!("the broker did not take a message for {address}; see whether its queue is full or down")),
        }
    }
}

fn condition(error: &Error) -> Option<&AmqpError> {
    if let ErrorCondition::AmqpError(condition) = &error.condition { Some(condition) } else { None }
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
        let (mut unsettled, mut lost, mut held) = (std::collections::VecDeque::new(), None, None);
        let mut note = |fate: &mut Option<Fate>, outcome: Result<Outcome, SendError>, address: &str| {
            let outcome = outcome.map_err(|error| connection::explain(&error))?;
            *fate = self.judge(outcome, address).map_err(|reason| held.get_or_insert(reason)).ok();
            Ok::<_, String>(())
        };
        for (place, delivery) in batch.iter().enumerate() {
            let (address, message) =
                compose::message(&self.settings, delivery, |address| self.target(address).is_none());
            let sent = match (message, connection.link(self.target(&address)).await) {
                (Err(reason), _) => Err(Fate::Refused(reason)),
                (Ok(message), Ok(sender)) => Ok(sender.send_batchable(message).await),
                (_, Err(refusal)) if refusal.is_missing && self.settings.unroutable == Unroutable::DeadLetter => {
                    Err(Fate::Refused(refusal.reason))
                }
                (_, Err(refusal)) => {
                    lost = Some(refusal.reason);
                    break;
                }
            };
            match sent {
                Err(fate) => fates[place] = Some(fate),
                Ok(Ok(outcome)) => unsettled.push_back((place, address, outcome)),
                Ok(Err(SendError::MessageSizeExceeded(size))) => {
                    let reason = format!("the broker takes messages of up to {} bytes", size.max_size);
                    fates[place] = Some(Fate::Refused(reason));
                }
                Ok(Err(error)) => lost = Some(connection::explain(&error)),
            }
            // What is confirmed so far must count even if the broker now stops giving credit.
            while let Some((place, address, outcome)) = unsettled.front_mut()
                && let Some(outcome) = outcome.now_or_never()
            {
                lost = lost.or(note(&mut fates[*place], outcome, address).err());
                unsettled.pop_front();
            }
            if lost.is_some() || !connection.has_room() {
                break;
            }
        }
        for (place, address, outcome) in unsettled {
            lost = lost.or(note(&mut fates[place], outcome.await, &address).err());
        }
        self.connection = Some(connection).filter(|_| lost.is_none());
        lost.or(held).map_or(Ok(()), |reason| Err(reason.into()))
    }

    async fn close(&mut self) {
        if let Some(connection) = self.connection.take() {
            connection.close().await;
        }
    }
}
