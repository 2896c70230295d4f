#![no_main]

use libfuzzer_sys::fuzz_target;
use tapline::amqp::frame::{Frame, Splitter};
use tapline::amqp::inbound::{Inbound, Session};
use tapline::amqp::types::performatives::Performative;

/// What a link makes of a stream that comes in chunks of this size, up to its first error.
fn read(stream: &[u8], size: usize) -> (Vec<u64>, Vec<u8>) {
    let (mut splitter, mut link) = (Splitter::default(), Inbound::new(0, 64, true));
    let (mut sizes, mut out) = (Vec::new(), Vec::new());
    for chunk in stream.chunks(size) {
        splitter.push(chunk.to_vec().into());
        loop {
            match splitter.next_frame() {
                Ok(None) => break,
                Ok(Some(Frame::Transfer(_, transfer))) => match link.on_transfer(transfer) {
                    Ok(delivery) => sizes.extend(delivery.map(|delivery| delivery.size)),
                    Err(_) => return (sizes, out),
                },
                Ok(Some(Frame::Control(_, performative))) => match *performative {
                    Performative::Flow(flow) => _ = link.on_flow(&flow, &Session::new(0), &mut out),
                    Performative::Detach(detach) => out.extend(tapline::amqp::describe(detach.error.as_ref()).bytes()),
                    _ => {}
                },
                Ok(Some(_)) => {}
                Err(_) => return (sizes, out),
            }
        }
    }
    (sizes, out)
}

fuzz_target!(|input: &[u8]| {
    assert_eq!(read(input, usize::MAX), read(input, 1 + input.len() % 13));
    // As the body of one frame too, since a mutation seldom keeps a frame's size right.
    for kind in [0, 1] {
        read(&[&(input.len() as u32 + 8).to_be_bytes()[..], &[2, kind, 0, 0], input].concat(), usize::MAX);
    }
});
