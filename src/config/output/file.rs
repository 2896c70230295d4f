//! `kind = "file"`.

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::Deserialize;

use super::Destination;
use crate::config::{Check, Config, Period};
use crate::template::{Dated, Extras, Jinja};

/// The keys of an output with `kind = "file"`.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(default)]
pub struct FileOutput {
    /// The folder to write in. It is made if it is missing. Required.
    pub dir: PathBuf,
    /// The template of each message's file: the output's name and `-%Y-%m-%d.jsonl` unless given.
    pub file_name: Option<Dated>,
    /// A Jinja template for each line, in place of the message's JSON form.
    pub line: Option<Jinja>,
    /// `false` does not gzip a file whose date has passed.
    pub compress: bool,
    /// The folder that a file moves to once its date has passed.
    pub backup_dir: Option<PathBuf>,
    /// Deletes such a file, from either folder, this long after its last line was written.
    pub delete_after: Option<Period>,
}

impl Default for FileOutput {
    fn default() -> Self {
        Self { dir: PathBuf::new(), file_name: None, line: None, compress: true, backup_dir: None, delete_after: None }
    }
}

impl FileOutput {
    pub(super) fn check(&mut self, check: &mut Check, config: &Config, name: &str) {
        check.require(!self.dir.as_os_str().is_empty(), "dir", "is missing");
        std::iter::once(&mut self.dir).chain(&mut self.backup_dir).for_each(|dir| check.resolve(dir));
        check.require(self.backup_dir.as_ref() != Some(&self.dir), "backup_dir", "cannot be the same as `dir`");
        let default = || format!("{}-%Y-%m-%d.jsonl", name.trim_start_matches('.')).parse().ok();
        self.file_name = self.file_name.take().or_else(default);

        let source = self.file_name.as_ref().map(Dated::to_string).unwrap_or_default();
        check.require(
            !source.ends_with(".gz"),
            "file_name",
            "cannot end in .gz; files are gzipped once their date has passed",
        );
        for (key, is_set) in [("backup_dir", self.backup_dir.is_some()), ("delete_after", self.delete_after.is_some())]
        {
            check.require(!is_set || source.contains('%'), key, "needs a date in `file_name`, as in %Y-%m-%d");
        }
        if let Some(line) = &self.line {
            check.template("line", line, &Extras::default(), source.ends_with(".jsonl"));
        }
        for other in &config.outputs {
            let clashes = matches!(&other.destination, Destination::File(other) if self.clashes_with(other));
            let text = format!("could name a file of the output {:?}; give each a folder of its own", other.name);
            check.require(!clashes, "file_name", text);
        }
    }

    pub fn dirs(&self) -> impl Iterator<Item = &PathBuf> {
        std::iter::once(&self.dir).chain(&self.backup_dir)
    }

    /// Whether one could archive or delete the other's files.
    fn clashes_with(&self, other: &Self) -> bool {
        let Some((mine, theirs)) = self.file_name.as_ref().zip(other.file_name.as_ref()) else { return false };
        self.dirs().any(|dir| other.dirs().any(|other| other == dir))
            && (mine.gives(&theirs.example(), None) || theirs.gives(&mine.example(), None))
    }
}
