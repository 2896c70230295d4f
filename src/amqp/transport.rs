//! Frames over a WebSocket or a byte stream, with heartbeats out and a limit on silence in.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use futures_util::{Sink, SinkExt, Stream, StreamExt};
use tokio::time::{Instant, Sleep};

use super::Broken;
use super::frame::{self, Frame, HEARTBEAT, Splitter};
use super::types::performatives::Open;

/// How much one call takes in before the caller gets to act on it.
const BURST_FRAMES: usize = 200;
const BURST_BYTES: usize = 1 << 20;

/// A peer that lets this much of our output pile up is not read from, and so runs into the limit on silence.
const MOST_UNSENT: usize = 128 << 20;

/// Carries chunks of bytes both ways. An empty chunk is ignored.
pub trait Pipe: Stream<Item = io::Result<Bytes>> + Sink<Bytes, Error = io::Error> + Send + Unpin {}

impl<T: Stream<Item = io::Result<Bytes>> + Sink<Bytes, Error = io::Error> + Send + Unpin> Pipe for T {}

pub struct Transport {
    pipe: Box<dyn Pipe>,
    splitter: Splitter,
    /// Encoded frames, which go out while the transport is being waited on.
    pub out: Vec<u8>,
    /// What was taken from `out`, and the pipe has yet to be given.
    unsent: Bytes,
    /// Qpid JMS fails on a WebSocket message that is larger than its largest frame.
    largest_chunk: usize,
    is_flushing: bool,
    /// Why sending has failed. A sink must not be used again after that.
    failure: Option<Broken>,
    /// Whether the last call took a whole burst.
    is_busy: bool,
    silence: Duration,
    heartbeat: Option<Duration>,
    heard_at: Instant,
    spoke_at: Instant,
    timer: Pin<Box<Sleep>>,
}

fn lost(error: io::Error) -> Broken {
    Broken::Lost(crate::tls::explain(&error))
}

impl Transport {
    /// The peer may stay silent for at most `silence`.
    pub fn new(pipe: impl Pipe + 'static, silence: Duration) -> Self {
        let (now, timer) = (Instant::now(), Box::pin(tokio::time::sleep(silence)));
        let (pipe, splitter, out) = (Box::new(pipe), Splitter::default(), Vec::new());
        Self {
            pipe,
            splitter,
            out,
            unsent: Bytes::new(),
            largest_chunk: usize::MAX,
            is_flushing: false,
            failure: None,
            is_busy: false,
            silence,
            heartbeat: None,
            heard_at: now,
            spoke_at: now,
            timer,
        }
    }

    /// Follows the peer's open in heartbeats and in the size of chunks, and sets the limit on silence from now on.
    pub fn opened(&mut self, peer: &Open, silence: Duration) {
        let timeout = peer.idle_time_out.filter(|&millis| millis > 0);
        self.heartbeat = timeout.map(|millis| Duration::from_millis(u64::from(millis / 3).max(10)));
        self.largest_chunk = (peer.max_frame_size.0 as usize).max(frame::LEAST_MAX_FRAME_SIZE);
        self.silence = silence;
        self.timer.as_mut().reset(Instant::now());
    }

    /// Whether all output has reached the socket.
    pub fn is_flushed(&self) -> bool {
        self.out.is_empty() && !self.is_flushing
    }

    /// Sends, and waits for frames. Passes a burst of them to `handle`, or none if the output has just been flushed.
    /// While not `listening` it reads nothing, and does not hold the silence against the peer. Safe to cancel.
    pub async fn exchange(
        &mut self,
        listening: bool,
        mut handle: impl FnMut(Frame, &mut Vec<u8>) -> Result<(), Broken>,
    ) -> Result<(), Broken> {
        // Whoever got the last burst works on it first, while it is in the cache, and the fabric can start on it.
        if std::mem::take(&mut self.is_busy) {
            tokio::task::yield_now().await;
        }
        std::future::poll_fn(|context| {
            let was_flushed = self.is_flushed();
            let sent = self.poll_send(context);
            let mut is_news = !was_flushed && self.is_flushed();
            let (mut frames, mut taken) = (0, 0);
            while listening && !self.is_busy && self.out.len() < MOST_UNSENT {
                let Poll::Ready(frame) = self.poll_frame(context, &mut taken) else { break };
                handle(frame?, &mut self.out)?;
                (frames, is_news) = (frames + 1, true);
                self.is_busy = frames == BURST_FRAMES || taken >= BURST_BYTES;
            }
            // After reading, since what the peer said last may explain why it stopped listening.
            _ = sent?;
            if taken > 0 || !listening {
                self.heard_at = Instant::now();
            }
            self.poll_timer(context)?;
            if is_news { Poll::Ready(Ok(())) } else { Poll::Pending }
        })
        .await
    }

    /// Sends, and waits for one frame that is no heartbeat. For handshakes, whose callers set a deadline.
    pub async fn next(&mut self) -> Result<Frame, Broken> {
        std::future::poll_fn(|context| {
            _ = self.poll_send(context)?;
            loop {
                match ready!(self.poll_frame(context, &mut 0))? {
                    Frame::Heartbeat => {}
                    frame => return Poll::Ready(Ok(frame)),
                }
            }
        })
        .await
    }

    /// Sends what is left and says goodbye, if the peer takes it within a second.
    pub async fn hang_up(mut self) {
        let finish = async {
            std::future::poll_fn(|context| self.poll_send(context)).await?;
            self.pipe.close().await.map_err(lost)
        };
        _ = tokio::time::timeout(Duration::from_secs(1), finish).await;
    }

    fn poll_frame(&mut self, context: &mut Context, taken: &mut usize) -> Poll<Result<Frame, Broken>> {
        loop {
            if let Some(frame) = self.splitter.next_frame()? {
                return Poll::Ready(Ok(frame));
            }
            let chunk = ready!(self.pipe.poll_next_unpin(context));
            let chunk = chunk.unwrap_or_else(|| Err(io::ErrorKind::UnexpectedEof.into())).map_err(lost)?;
            *taken += chunk.len();
            self.splitter.push(chunk);
        }
    }

    fn poll_send(&mut self, context: &mut Context) -> Poll<Result<(), Broken>> {
        if self.failure.is_none() {
            self.failure = ready!(self.poll_flush(context)).err().map(lost);
        }
        Poll::Ready(self.failure.clone().map_or(Ok(()), Err))
    }

    fn poll_flush(&mut self, context: &mut Context) -> Poll<io::Result<()>> {
        while !self.is_flushed() {
            if !self.is_flushing {
                self.unsent = std::mem::take(&mut self.out).into();
                self.is_flushing = true;
                self.spoke_at = Instant::now();
            }
            while !self.unsent.is_empty() {
                ready!(self.pipe.poll_ready_unpin(context))?;
                let size = self.unsent.len().min(self.largest_chunk);
                self.pipe.start_send_unpin(self.unsent.split_to(size))?;
            }
            ready!(self.pipe.poll_flush_unpin(context))?;
            self.is_flushing = false;
        }
        Poll::Ready(Ok(()))
    }

    fn poll_timer(&mut self, context: &mut Context) -> Result<(), Broken> {
        while self.timer.as_mut().poll(context).is_ready() {
            let now = Instant::now();
            if now >= self.heard_at + self.silence {
                let silence = humantime::format_duration(self.silence);
                return Err(Broken::Lost(format!("the peer has been silent for {silence}")));
            }
            if self.heartbeat.is_some_and(|interval| now >= self.spoke_at + interval) {
                if self.is_flushed() {
                    self.out.extend_from_slice(&HEARTBEAT);
                    _ = self.poll_send(context)?;
                }
                self.spoke_at = now;
            }
            let beat_at = self.heartbeat.map(|interval| self.spoke_at + interval);
            let limit = self.heard_at + self.silence;
            self.timer.as_mut().reset(beat_at.map_or(limit, |beat_at| beat_at.min(limit)));
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use futures_util::TryStreamExt;
    use tokio_util::codec::{BytesCodec, Framed};

    use super::*;

    #[tokio::test]
    async fn a_pipe_that_has_failed_is_left_alone() {
        let near = Framed::new(tokio::io::duplex(8).0, BytesCodec::new()).map_ok(Bytes::from);
        let mut transport = Transport::new(SinkExt::<Bytes>::sink_map_err(near, |error| error), Duration::from_secs(9));
        for _ in 0..2 {
            transport.out.extend(HEARTBEAT);
            assert!(matches!(transport.next().await, Err(Broken::Lost(_))));
        }
        transport.hang_up().await;
    }
}
