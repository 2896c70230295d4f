//! Tests that need more than Rust say so here.

use std::io::Write;
use std::path::PathBuf;

/// Passes `found` on. If it is `None`, reports the running test as skipped, or fails it in CI.
pub fn need<T>(what: &str, found: Option<T>) -> Option<T> {
    if found.is_none() {
        let test = std::thread::current().name().unwrap_or("a test").to_owned();
        assert!(std::env::var_os("CI").is_none(), "{test} needs {what}, which scripts/test could not set up");
        // Not `eprintln!`, whose output the test harness hides.
        _ = writeln!(std::io::stderr(), "SKIPPED {test}: it needs {what}, which scripts/test sets up");
    }
    found
}

/// A program on the `PATH`, in `/usr/sbin`, or in a package that `scripts/test` installed.
pub fn program(name: &str) -> Option<PathBuf> {
    let tools = std::env::var_os("TAPLINE_TEST_TOOLS").and_then(|dir| std::fs::read_dir(dir).ok());
    let packages = tools.into_iter().flatten().flatten().map(|package| package.path().join("bin"));
    let path = std::env::var_os("PATH").unwrap_or_default();
    let dirs = std::env::split_paths(&path).chain(["/usr/sbin".into()]).chain(packages);
    need(name, dirs.map(|dir| dir.join(name)).find(|file| file.is_file()))
}
