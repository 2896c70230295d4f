//! The commands. Data goes to standard output, and logs to standard error.

mod channel;
mod check;
mod client;
mod control;
mod dead;
mod demo;
mod filter;
mod group;
mod health;
mod print;
mod probe;
mod publish;
mod replay;
mod run;
mod selecting;
mod setup;
mod signals;
mod status;
mod sub;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Parser, Subcommand};

use crate::config::Mistakes;
use client::{Client, Refused};

#[derive(Parser)]
#[command(version, about)]
struct Cli {
    #[command(flatten)]
    target: Target,
    #[command(subcommand)]
    command: Command,
}

/// Which gateway a command is about.
#[derive(Clone, clap::Args)]
#[command(next_help_heading = "Which gateway")]
struct Target {
    /// The configuration file
    #[arg(long, short, global = true, value_name = "FILE", env = "TAPLINE_CONFIG", default_value = "tapline.toml")]
    config: PathBuf,
    /// A running gateway's address, in place of the file. TAPLINE_TOKEN holds its token, or USER:PASSWORD
    #[arg(long, global = true)]
    url: Option<url::Url>,
    /// The authorities to trust for an https --url, in PEM
    #[arg(long, global = true, value_name = "FILE")]
    ca_file: Option<PathBuf>,
}

#[derive(Subcommand)]
enum Command {
    /// Run a simulated cluster, a gateway and a live tail, with no set-up
    Demo(demo::Args),
    /// Write a commented starter configuration; never overwrites
    Init,
    /// Try each step to a cluster, say which fails, and show its certificate
    Probe(probe::Args),
    /// Run the gateway. SIGTERM stops it in good order, and SIGHUP reloads
    Run(run::Args),
    /// Validate the configuration, offline
    Check,
    /// Show connections, receivers, groups and outputs
    Status(status::Args),
    /// Exit 0 if the gateway is ready, else 1; needs no token
    Health(health::Args),
    /// Follow topics
    Sub(sub::Args),
    /// Print stored messages, then exit
    Replay(replay::Args),
    /// Publish JSON lines from standard input
    Pub(publish::Args),
    /// Print the lines of standard input that pass a filter; needs no gateway
    Filter(filter::Args),
    /// Control a receiver
    #[command(subcommand)]
    Receiver(control::Receiver),
    /// Control a connection
    #[command(subcommand)]
    Connection(control::Connection),
    /// List or delete work groups
    #[command(subcommand)]
    Group(group::Command),
    /// List or retry dead letters
    #[command(subcommand)]
    Dead(dead::Command),
    /// Read, change and watch channels
    #[command(subcommand)]
    Channel(channel::Command),
    /// Make the gateway read its configuration again
    Reload,
    /// Change the gateway's log level, until its next reload
    Log {
        /// A level, then any for single modules: info,tapline::source=debug
        level: String,
    },
    /// Print a shell's completion script
    Completions { shell: clap_complete::Shell },
    /// Print the configuration's JSON Schema, for editors
    Schema,
}

/// A mistake in how a command was called.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct Usage(String);

pub fn main() -> ExitCode {
    let Cli { target, command } = Cli::parse();
    match block_on(command.run(target)) {
        Err(error) if !error.is::<print::PipeClosed>() => {
            print::note(format_args!("{error:#}"));
            let is_mistake = error.is::<Mistakes>() || error.is::<Usage>() || error.is::<crate::filter::Error>();
            let is_invalid = error.downcast_ref().is_some_and(|refused: &Refused| refused.status == 400);
            ExitCode::from(if is_mistake || is_invalid { 2 } else { 1 })
        }
        _ => ExitCode::SUCCESS,
    }
}

fn block_on(work: impl Future<Output = anyhow::Result<()>>) -> anyhow::Result<()> {
    // The other half of the cores is for the fabric, which does as much for each message as the intake does.
    let threads = crate::gateway::worker_threads(2);
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(threads).enable_all().build()?;
    let result = runtime.block_on(work);
    // Waiting would mean waiting for standard input.
    runtime.shutdown_background();
    result
}

impl Command {
    async fn run(self, target: Target) -> anyhow::Result<()> {
        let client = || Client::new(&target);
        match self {
            Self::Demo(args) => demo::run(args).await,
            Self::Init => setup::init(&target.config).await,
            Self::Probe(args) => probe::run(args, &target).await,
            Self::Run(args) => run::run(args, &target.config).await,
            Self::Check => check::run(&target.config).await,
            Self::Status(args) => status::run(args, client()?).await,
            Self::Health(args) => health::run(args, &target).await,
            Self::Sub(args) => sub::run(args, &target).await,
            Self::Replay(args) => replay::run(args, client()?).await,
            Self::Pub(args) => publish::run(args, client()?).await,
            Self::Filter(args) => filter::run(args),
            Self::Receiver(command) => control::receiver(command, client()?).await,
            Self::Connection(command) => control::connection(command, client()?).await,
            Self::Group(command) => group::run(command, client()?).await,
            Self::Dead(command) => dead::run(command, client()?).await,
            Self::Channel(command) => channel::run(command, &target).await,
            Self::Reload => control::reload(client()?).await,
            Self::Log { level } => control::log(&level, client()?).await,
            Self::Completions { shell } => setup::completions(shell).await,
            Self::Schema => setup::schema().await,
        }
    }
}
