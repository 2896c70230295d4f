#[derive(clap::Subcommand)]
pub enum Command {}

pub async fn run(command: Command, _target: &super::Target) -> anyhow::Result<()> {
    match command {}
}
