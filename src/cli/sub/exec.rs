//! `--exec`: a command that gets each message on its standard input.

use std::process::Stdio;
use std::str::FromStr;

use anyhow::Context;
use rustix::process::{Pid, Signal, kill_process_group};
use tokio::io::AsyncWriteExt;

use crate::config::Period;

/// A program and its arguments. No shell sees them, or the message.
#[derive(Clone)]
pub struct Exec {
    program: String,
    arguments: Vec<String>,
}

impl FromStr for Exec {
    type Err = String;

    fn from_str(line: &str) -> Result<Self, String> {
        let mut words = shlex::split(line).ok_or("a quote has no partner")?;
        let is_bare_operator =
            |word: &String| word.starts_with(['|', '&', ';', '>', '<']) && line.contains(&format!(" {word}"));
        if words.iter().any(is_bare_operator) {
            return Err("no shell runs this, so pipes and redirections need one of your own: sh -c '…'".into());
        }
        let program = (!words.is_empty()).then(|| words.remove(0)).ok_or("the command is empty")?;
        Ok(Self { program, arguments: words })
    }
}

impl Exec {
    /// Runs it once, for at most `timeout`. Returns why it did not succeed, if it did not.
    pub async fn run(&self, input: Vec<u8>, timeout: Period) -> anyhow::Result<Option<String>> {
        let mut command = tokio::process::Command::new(&self.program);
        // In a group of its own, so that Ctrl-C lets it finish. It has no use for our login.
        command.args(&self.arguments).stdin(Stdio::piped()).process_group(0).env_remove("TAPLINE_TOKEN");
        let mut child = command.spawn().with_context(|| format!("cannot run {}", self.program))?;
        if let Some(mut stdin) = child.stdin.take() {
            // A command is free not to read its input.
            tokio::spawn(async move { stdin.write_all(&input).await });
        }
        let Ok(status) = tokio::time::timeout(timeout.0, child.wait()).await else {
            _ = child.id().and_then(|id| Pid::from_raw(id as i32)).map(|group| kill_process_group(group, Signal::KILL));
            child.wait().await?;
            return Ok(Some(format!("{} was killed after --ack-timeout ({timeout})", self.program)));
        };
        let status = status?;
        Ok((!status.success()).then(|| format!("{} ended with {status}", self.program)))
    }
}
