//! What a broker means by the outcome of a message. Only what is known to be the message's fault counts as such.

use fe2o3_amqp::types::definitions::{AmqpError, Error, ErrorCondition, LinkError};
use fe2o3_amqp::types::messaging::{Modified, Outcome, Rejected};
use fe2o3_amqp::types::primitives::Value;

use crate::amqp::broker::Broker as Product;
use crate::amqp::describe;

#[derive(Debug, PartialEq, Eq)]
pub enum Meaning {
    Accepted,
    /// With the broker's words.
    BadMessage(String),
    NoAddress,
    /// The address exists, and leads to no queue.
    NoRoute,
    /// The broker is busy, full or down, or says something that we do not know.
    NotNow(Option<String>),
}

impl Meaning {
    pub fn of(outcome: Outcome, product: Product) -> Self {
        match outcome {
            Outcome::Accepted(_) => Self::Accepted,
            // qpidd releases what a full queue cannot take.
            Outcome::Released(_) if product == Product::RabbitMq => Self::NoRoute,
            Outcome::Modified(Modified { undeliverable_here: Some(true), .. }) => Self::NoRoute,
            Outcome::Rejected(Rejected { error: Some(error) }) => Self::of_error(&error, product),
            // Up to 4.2, RabbitMQ gives no reason when a queue is full or down.
            _ => Self::NotNow(None),
        }
    }

    fn of_error(error: &Error, product: Product) -> Self {
        let words = describe(Some(error));
        match &error.condition {
            ErrorCondition::AmqpError(AmqpError::NotFound) => Self::NoAddress,
            ErrorCondition::AmqpError(AmqpError::DecodeError | AmqpError::InvalidField)
            | ErrorCondition::LinkError(LinkError::MessageSizeExceeded) => Self::BadMessage(words),
            ErrorCondition::AmqpError(AmqpError::PreconditionFailed)
                if product == Product::RabbitMq && !is_unavailable(error) =>
            {
                Self::BadMessage(words)
            }
            _ => Self::NotNow(Some(words)),
        }
    }
}

/// From 4.3, this is how RabbitMQ tells a queue that is down from a bad address, which has the same condition.
fn is_unavailable(error: &Error) -> bool {
    let reason = error.info.as_ref().and_then(|info| info.get("reason"));
    matches!(reason, Some(Value::Symbol(reason)) if reason.as_str() == "unavailable")
}

#[cfg(test)]
mod tests {
    use fe2o3_amqp::types::messaging::Released;

    use super::*;

    fn rejected(error: Error, product: Product) -> Meaning {
        Meaning::of(Outcome::Rejected(Rejected { error: Some(error) }), product)
    }

    #[test]
    fn a_queue_that_is_down_holds_a_message_and_a_bad_address_does_not() {
        let meaning = |info| rejected(Error::new(AmqpError::PreconditionFailed, None, info), Product::RabbitMq);
        let info = [("reason".into(), Value::Symbol("unavailable".into()))];
        assert!(matches!(meaning(Some(info.into_iter().collect())), Meaning::NotNow(_)));
        assert!(matches!(meaning(None), Meaning::BadMessage(_)));
    }

    #[test]
    fn elsewhere_only_a_fault_of_the_message_is_one() {
        let meaning = |condition: ErrorCondition| rejected(Error::new(condition, None, None), Product::Other);
        let busy = ErrorCondition::Custom("com.microsoft:server-busy".into());
        for condition in [busy, AmqpError::PreconditionFailed.into(), AmqpError::NotAllowed.into()] {
            assert!(matches!(meaning(condition), Meaning::NotNow(Some(_))));
        }
        assert!(matches!(meaning(AmqpError::DecodeError.into()), Meaning::BadMessage(_)));
        assert_eq!(Meaning::of(Outcome::Released(Released {}), Product::Qpidd), Meaning::NotNow(None));
    }
}
