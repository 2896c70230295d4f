//! tapline: a gateway from storage clusters' event topics to a durable fabric.
//!
//! A module imports only from the rows below its own. `docs/architecture.md` follows an event through them.
//!
//! | modules | job |
//! |---|---|
//! | [`cli`] | the commands |
//! | [`demo`] | the simulated cluster |
//! | [`gateway`] | starts, reloads and stops the parts |
//! | [`server`] | everything that listens |
//! | [`pipeline`], [`output`], [`channel`] | filter, route, publish and settle; the fabric's two kinds of consumer |
//! | [`source`] | keeps connections and links up |
//! | [`login`] | keeps accounts from locking |
//! | [`fabric`] | the log, its readers and its groups |
//! | [`amqp`], [`store`], [`status`], [`logging`] | the protocol; files; state that the parts share; logs |
//! | [`tls`] | TLS as a client |
//! | [`config`] | typed and validated settings |
//! | [`template`] | the text and the names that outputs make of a message |
//! | [`filter`], [`topic`] | pure logic |
//! | [`message`], [`backoff`], [`throttle`], [`secret`] | pure logic; passwords and tokens |

pub mod amqp;
pub mod backoff;
pub mod channel;
pub mod cli;
pub mod config;
pub mod demo;
pub mod fabric;
pub mod filter;
pub mod gateway;
pub mod logging;
pub mod login;
pub mod message;
pub mod output;
pub mod pipeline;
pub mod secret;
pub mod server;
pub mod source;
pub mod status;
pub mod store;
pub mod template;
pub mod throttle;
pub mod tls;
pub mod topic;
