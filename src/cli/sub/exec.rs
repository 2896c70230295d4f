//! `--exec`: a command that gets each message on its standard input.

use std::process::Stdio;
use std::str::FromStr;

use anyhow::Context;
use tokio::io::AsyncWriteExt;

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
        if words.iter().any(|word| {
            ["|", "||", "&&", ";", ">", ">>", "<"].contains(&word.as_str()) && line.contains(&format!(" {word} "))
        }) {
            return Err("no shell runs this, so pipes and redirections need one of your own: sh -c '…'".into());
        }
        let program = (!words.is_empty()).then(|| words.remove(0)).ok_or("the command is empty")?;
        Ok(Self { program, arguments: words })
    }
}

impl Exec {
    /// Runs it once. Returns why it did not succeed, if it did not.
    pub async fn run(&self, input: Vec<u8>) -> anyhow::Result<Option<String>> {
        let mut command = tokio::process::Command::new(&self.program);
        // In a group of its own, so that Ctrl-C lets it finish. It has no use for our login.
        command.args(&self.arguments).stdin(Stdio::piped()).process_group(0).env_remove("TAPLINE_TOKEN");
        let mut child = command.spawn().with_context(|| format!("cannot run {}", self.program))?;
        if let Some(mut stdin) = child.stdin.take() {
            // A command is free not to read its input.
            tokio::spawn(async move { stdin.write_all(&input).await });
        }
        let status = child.wait().await?;
        Ok((!status.success()).then(|| format!("{} ended with {status}", self.program)))
    }
}
