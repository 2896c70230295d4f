//! A mirror's link to another gateway's AMQP endpoint. Each message is one update.

use std::collections::VecDeque;
use std::time::Duration;

use bytes::Bytes;

use super::{Mirror, Update};
use crate::amqp::dial::{Failure, dial};
use crate::amqp::frame::{self, Frame};
use crate::amqp::inbound::{Inbound, Session};
use crate::amqp::transport::Transport;
use crate::amqp::types::definitions::{Role, SenderSettleMode};
use crate::amqp::types::messaging::{Source, Target};
use crate::amqp::types::performatives::{Attach, Performative};
use crate::amqp::{self, Broken};
use crate::channel::Error;
use crate::channel::key::LONGEST_KEY;
use crate::channel::write::LARGEST_VALUE;
use crate::config::Connection;
use crate::message::Sections;
use crate::store::Unavailable;

const CREDIT: u32 = 4;
const LARGEST_UPDATE: u64 = 4 << 20;

/// How often a refused password is read again, to see whether it has changed.
const SECRET_POLL: Duration = Duration::from_secs(1);

pub struct Link {
    transport: Transport,
    session: Session,
    inbound: Inbound,
    arrived: VecDeque<Bytes>,
}

fn fault(reason: impl ToString) -> Error {
    Unavailable::because(reason).into()
}

impl Link {
    /// Tries each host once. A refused password waits for `auth_retry_delay`, unless it changes.
    pub async fn open(connection: &Connection, address: &str, mirror: &Mirror) -> Result<Self, Error> {
        let (login, mut reasons) = (connection.read_login().map_err(fault)?, Vec::new());
        for endpoint in &connection.endpoints {
            let error = match dial(connection, endpoint, login.as_ref()).await {
                Ok(dialled) => return Ok(Self::attach(dialled.transport, address)),
                Err(error) => error,
            };
            reasons.push(error.to_string());
            if error.failure == Failure::Refused {
                mirror.channel.report(&mirror.label, Some(error.to_string()));
                let changed = async {
                    while connection.read_login().is_ok_and(|current| current == login) {
                        tokio::time::sleep(SECRET_POLL).await;
                    }
                };
                _ = tokio::time::timeout(connection.auth_retry_delay.0, changed).await;
                break;
            }
        }
        Err(fault(reasons.join("; ")))
    }

    fn attach(mut transport: Transport, address: &str) -> Self {
        let attach = Attach {
            snd_settle_mode: SenderSettleMode::Settled,
            source: Some(Source { address: Some(address.into()), ..Source::default() }.into()),
            target: Some(Box::new(Target::default().into())),
            ..amqp::attach("mirror", 0, Role::Receiver)
        };
        frame::put(&mut transport.out, 0, &amqp::begin(None));
        frame::put(&mut transport.out, 0, &attach);
        Self {
            transport,
            session: Session::new(0),
            inbound: Inbound::new(0, LARGEST_UPDATE, true),
            arrived: VecDeque::new(),
        }
    }

    pub(super) async fn next(&mut self) -> Result<Update, Error> {
        let Self { transport, session, inbound, arrived } = self;
        loop {
            if let Some(payload) = arrived.pop_front() {
                inbound.grant(CREDIT.saturating_sub(arrived.len() as u32), false, session, &mut transport.out);
                return read(&payload)
                    .ok_or_else(|| fault("it sends something else; the connection must lead to tapline"));
            }
            transport
                .exchange(true, |frame, out| on_frame(frame, session, inbound, arrived, out))
                .await
                .map_err(fault)?;
        }
    }
}

fn on_frame(
    frame: Frame,
    session: &mut Session,
    inbound: &mut Inbound,
    arrived: &mut VecDeque<Bytes>,
    out: &mut Vec<u8>,
) -> Result<(), Broken> {
    let ended = |error: Option<_>| Broken::Lost(format!("the other gateway says: {}", amqp::describe(error.as_ref())));
    match frame {
        Frame::Transfer(_, transfer) => {
            session.on_transfer();
            arrived.extend(inbound.on_transfer(transfer)?.map(|whole| whole.payload));
        }
        Frame::Control(_, performative) => match *performative {
            Performative::Begin(begin) => session.on_begin(&begin),
            Performative::Flow(flow) => _ = inbound.on_flow(&flow, session, out),
            Performative::Attach(attach) if attach.source.is_some() => {
                inbound.on_attach(&attach);
                inbound.grant(CREDIT, false, session, out);
            }
            Performative::Detach(detach) => return Err(ended(detach.error)),
            Performative::End(end) => return Err(ended(end.error)),
            Performative::Close(close) => return Err(ended(close.error)),
            _ => {}
        },
        _ => {}
    }
    Ok(())
}

fn read(payload: &[u8]) -> Option<Update> {
    let body = Sections::checked(payload).ok()?.body();
    let update: Update = serde_json::from_slice(body.bytes()).ok()?;
    let fits =
        |key: &str, value: &str| key.len() <= LONGEST_KEY && value.len() <= LARGEST_VALUE && !value.contains('\n');
    update.changes.iter().all(|change| fits(&change.key, change.value.get())).then_some(update)
}
