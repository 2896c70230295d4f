//! Attaches as a receiver would, but under another name, with nothing durable and no credit. So it takes no event,
//! and leaves nothing behind.

use crate::amqp::frame::{self, Frame};
use crate::amqp::transport::Transport;
use crate::amqp::types::definitions::{Error, Role, SenderSettleMode};
use crate::amqp::types::messaging::{Source, Target, TerminusExpiryPolicy};
use crate::amqp::types::performatives::{Attach, Close, Detach, End, Performative};
use crate::amqp::{self, Broken, Cause, selector};
use crate::config::Receiver;

/// What the server granted, or why it refused. After [`Broken`] the connection is of no more use.
pub async fn try_once(
    transport: &mut Transport,
    link_name: &str,
    settings: &Receiver,
) -> Result<Result<String, String>, Broken> {
    let filter = settings.filter.as_ref().map(ToString::to_string);
    let source = Source {
        address: Some(settings.topic.clone()).filter(|topic| !topic.is_empty()),
        expiry_policy: TerminusExpiryPolicy::LinkDetach,
        dynamic: settings.dynamic,
        filter: filter.as_ref().map(|filter| selector::filter_set(None, filter)),
        ..Source::default()
    };
    let attach = Attach {
        snd_settle_mode: SenderSettleMode::Unsettled,
        source: Some(source.into()),
        target: Some(Box::new(Target { address: settings.target.clone(), ..Target::default() }.into())),
        ..amqp::attach(link_name, 0, Role::Receiver)
    };
    frame::put(&mut transport.out, 0, &amqp::begin(None));
    frame::put(&mut transport.out, 0, &attach);
    let late = |_| Broken::Lost(format!("the server did not answer within timeout ({})", settings.timeout));
    let answer = tokio::time::timeout(settings.timeout.0, answer(transport)).await.map_err(late)??;
    let source = match answer {
        Ok(source) => source,
        Err(error) => {
            let advice = if filter.is_some() { selector::advice(Cause::of(error.as_ref())) } else { "" };
            return Ok(Err(format!("the server refused the attach: {}{advice}", amqp::describe(error.as_ref()))));
        }
    };
    let note = match &filter {
        None => "",
        Some(filter) if selector::is_echoed(&source, filter) => "; the server takes the filter",
        Some(_) => "; the server leaves out the filter, so the gateway will apply it",
    };
    Ok(Ok(format!("{}{note}", if settings.dynamic { "a dynamic node" } else { &settings.topic })))
}

/// Leaves as soon as the server has attached, and listens to the session's end: a refusal follows in a detach.
async fn answer(transport: &mut Transport) -> Result<Result<Source, Option<Error>>, Broken> {
    let (mut source, mut refusal, mut has_left) = (None, None, false);
    loop {
        let Frame::Control(_, performative) = transport.next().await? else { continue };
        let is_end = matches!(*performative, Performative::End(_));
        match *performative {
            Performative::Attach(attach) => source = attach.source,
            Performative::Detach(Detach { error, .. }) | Performative::End(End { error }) => {
                if error.is_some() || !has_left {
                    refusal.get_or_insert(error);
                }
            }
            Performative::Close(Close { error }) => {
                return Err(Broken::Lost(format!("the server closed it: {}", amqp::describe(error.as_ref()))));
            }
            _ => continue,
        }
        if !std::mem::replace(&mut has_left, true) {
            if !is_end {
                frame::put(&mut transport.out, 0, &Detach { handle: 0.into(), closed: true, error: None });
            }
            frame::put(&mut transport.out, 0, &End { error: None });
        }
        if is_end {
            let granted = source.filter(|_| refusal.is_none()).map(|source| *source);
            return Ok(granted.ok_or(refusal.flatten()));
        }
    }
}
