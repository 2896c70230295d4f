//! `kind = "amqp"`: durable messages to any AMQP 1.0 broker, through fe2o3-amqp's `Sender`.

mod compose;
mod connection;
mod outcome;
mod socket;

use async_trait::async_trait;
use fe2o3_amqp::link::SendError;
use fe2o3_amqp::link::delivery::DeliveryFut;
use fe2o3_amqp::types::messaging::Outcome;
use futures_util::future::join;
use tokio::sync::mpsc;

use super::destination::{Destination, Fate, Setback};
use crate::amqp::broker::Broker as Product;
use crate::config::output::{AmqpOutput, Unroutable};
use crate::fabric::Delivery;
use connection::Connection;
use outcome::Meaning;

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

    fn fixed_address(&self) -> Option<&str> {
        self.settings.address.as_ref().and_then(|address| address.literal())
    }

    /// Whether one link with no address serves all of a template's.
    fn uses_relay(&self, connection: &Connection) -> bool {
        let is_trusted = connection.socket.product() == Product::RabbitMq;
        self.fixed_address().is_none() && self.settings.anonymous_relay.unwrap_or(is_trusted)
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
            let target = (!self.uses_relay(connection)).then_some(&*address);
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
        product: Product,
        mut unsettled: mpsc::UnboundedReceiver<Sent>,
        fates: &mut [Option<Fate>],
    ) -> Result<Option<String>, String> {
        let mut held = None;
        for fate in fates {
            *fate = match unsettled.recv().await {
                Some(Sent::To(address, outcome)) => {
                    let outcome = outcome.await.map_err(|error| connection::explain(&error))?;
                    self.judge(Meaning::of(outcome, product), &address)
                        .map_err(|reason| held.get_or_insert(reason))
                        .ok()
                }
                Some(Sent::Refused(reason)) => Some(Fate::Refused(reason)),
                None => break,
            };
        }
        Ok(held)
    }

    /// A message's fate, or the reason to hold it.
    fn judge(&self, meaning: Meaning, address: &str) -> Result<Fate, String> {
        let rejected = |why| format!("the broker rejected a message for {address}: {why}");
        let unroutable = || format!("the broker has no queue for {address}; bind one, or narrow `topics`");
        match meaning {
            Meaning::Accepted => Ok(Fate::Delivered),
            Meaning::BadMessage(why) => Ok(Fate::Refused(rejected(why))),
            Meaning::NoAddress if self.fixed_address().is_some() => Err(unroutable()),
            Meaning::NoAddress | Meaning::NoRoute => match self.settings.unroutable {
                Unroutable::Hold => Err(unroutable()),
                Unroutable::DeadLetter => Ok(Fate::Refused(unroutable())),
            },
            Meaning::NotNow(Some(why)) => Err(rejected(why)),
            Meaning::NotNow(None) => {
                Err(format!("the broker did not take a message for {address}; see whether its queue is full or down"))
            }
        }
    }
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
        let fixed = self.fixed_address();
        if fixed.is_some() || self.uses_relay(&connection) {
            connection.link(fixed).await.map_err(|refusal| refusal.reason)?;
        }
        self.connection = Some(connection);
        Ok(())
    }

    async fn send(&mut self, batch: &[Delivery], fates: &mut [Option<Fate>]) -> Result<(), Setback> {
        let mut connection = self.connection.take().ok_or("the connection was lost".to_owned())?;
        let (lost, (sent, unsettled)) = (connection.socket.lost(), mpsc::unbounded_channel());
        let product = connection.socket.product();
        // Side by side, so that what the broker has confirmed counts even if it then stops giving credit.
        let exchange = join(self.transfer(&mut connection, batch, sent), self.settle(product, unsettled, fates));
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
