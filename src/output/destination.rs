//! The contract between the courier and a kind of output.

use std::time::Duration;

use async_trait::async_trait;

use crate::fabric::Delivery;

/// What became of one message, for good.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Fate {
    /// The destination has confirmed it.
    Delivered,
    /// It can never be delivered, for this reason, and becomes a dead letter.
    Refused(String),
    /// The settings say not to send it. It is counted under this name.
    Withheld(&'static str),
}

/// Why messages were left without a fate.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Setback {
    /// They are sent again after a wait of at least this long. Meanwhile health shows the reason.
    Hold(String, Duration),
    /// The batch was refused as a whole. Smaller ones follow at once, to find the message at fault.
    Split,
}

impl From<String> for Setback {
    fn from(reason: String) -> Self {
        Self::Hold(reason, Duration::ZERO)
    }
}

/// Either call is cancelled when the output's `timeout` passes, and must leave it fit for the next.
#[async_trait]
pub trait Destination: Send {
    /// Gets ready to send. It is called before each batch, and every second or so while there is none,
    /// so that a fault shows in health before an event needs the destination.
    async fn open(&mut self) -> Result<(), Setback> {
        Ok(())
    }

    /// Sends messages in order, and writes each one's fate at its place in `fates` as soon as that is known.
    /// Those left without one are offered again. To return `Ok`, it must have given at least one.
    async fn send(&mut self, batch: &[Delivery], fates: &mut [Option<Fate>]) -> Result<(), Setback>;

    /// A fault that does not stop delivery.
    fn concern(&self) -> Option<String> {
        None
    }

    /// Says goodbye. It is cancelled if it takes long.
    async fn close(&mut self) {}
}

/// Gives these messages one fate. A refusal of several says nothing about any one of them.
pub fn decide(fates: &mut [Option<Fate>], places: &[usize], fate: &Fate) -> Result<(), Setback> {
    if places.len() > 1 && matches!(fate, Fate::Refused(_)) {
        return Err(Setback::Split);
    }
    places.iter().for_each(|&place| fates[place] = Some(fate.clone()));
    Ok(())
}

/// A peer's words, fit for one line of a log.
pub fn excerpt(text: &str) -> String {
    text.trim().chars().take(300).map(|c| if c.is_control() { ' ' } else { c }).collect()
}
