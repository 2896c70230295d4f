//! Node, with the project's npm packages.

use std::path::Path;
use std::process::Command;

use super::needs::{need, program};

/// A command that runs this script, whose path starts at the project's root. `None` skips the test.
pub fn script(path: &str) -> Option<Command> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    need("the npm packages", root.join("node_modules/rhea").exists().then_some(()))?;
    let mut command = Command::new(program("node")?);
    command.current_dir(root).arg(path);
    Some(command)
}
