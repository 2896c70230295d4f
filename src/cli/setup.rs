//! `tapline init`, `completions` and `schema`: files for the user to keep.

use std::io::{ErrorKind, Write};
use std::path::Path;

use anyhow::{Context, bail};
use clap::CommandFactory;

use super::{Cli, print};
use crate::config::Config;

const STARTER: &str = include_str!("../../config/starter.toml");

pub async fn init(file: &Path) -> anyhow::Result<()> {
    let name = file.display();
    match std::fs::File::create_new(file).and_then(|mut new| new.write_all(STARTER.as_bytes())) {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => {
            bail!("{name} exists, and was left as it is; name another file with --config")
        }
        result => result.with_context(|| format!("cannot write {name}"))?,
    }
    let is_default = file == Path::new("tapline.toml");
    let flag = if is_default { String::new() } else { format!(" --config {}", shlex::try_quote(&name.to_string())?) };
    print::lines([
        format!("Wrote {name}. Next:"),
        "  1. Put your cluster's address and user name in it.".into(),
        "  2. Put the password in the environment variable ONTAP_PASSWORD.".into(),
        format!("  3. tapline probe{flag}"),
        format!("  4. tapline run{flag}"),
    ])
    .await
}

pub async fn completions(shell: clap_complete::Shell) -> anyhow::Result<()> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "tapline", &mut script);
    print::write(script).await
}

pub async fn schema() -> anyhow::Result<()> {
    print::write(format!("{:#}\n", schemars::schema_for!(Config).as_value()).into()).await
}
