//! Gzips, moves and deletes the files whose date has passed. It touches only names that `file_name` can give.

use std::fs::{self, File, OpenOptions};
use std::io::{self, Read, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use flate2::Compression;
use flate2::write::GzEncoder;
use jiff::Timestamp;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::lines::{MODE, make_dir, mend, sync_dir};
use crate::config::output::FileOutput;
use crate::template::Dated;

const ROUND: Duration = Duration::from_secs(30);

/// A file that was written more lately than this is left alone: a backlog may still be going into it.
const QUIET: Duration = Duration::from_secs(60);

/// Copying looks for a stop after each stretch of this many bytes.
const STRETCH: u64 = 1 << 20;

/// Tends the folders until `stop`.
pub async fn keep(settings: Arc<FileOutput>, faults: watch::Sender<Option<String>>, stop: CancellationToken) {
    let Some(names) = settings.file_name.clone() else { return };
    let archivist = Arc::new(Archivist { settings, names, stop: stop.clone() });
    for is_first in std::iter::once(true).chain(std::iter::repeat(false)) {
        let archivist = archivist.clone();
        let round = tokio::task::spawn_blocking(move || archivist.round(is_first)).await;
        faults.send_replace(round.unwrap_or_else(|error| Some(error.to_string())));
        if stop.run_until_cancelled(tokio::time::sleep(ROUND)).await.is_none() {
            return;
        }
    }
}

struct Archivist {
    settings: Arc<FileOutput>,
    names: Dated,
    stop: CancellationToken,
}

impl Archivist {
    /// Goes through every file, and returns the last fault. A folder that cannot be read is the writer's to report.
    fn round(&self, is_first: bool) -> Option<String> {
        let entries = self.settings.dirs().filter_map(|dir| Some((dir, fs::read_dir(dir).ok()?)));
        let files = entries.flat_map(|(dir, entries)| entries.flatten().map(move |entry| (dir, entry)));
        let mut fault = None;
        for (dir, entry) in files.filter(|(_, entry)| entry.file_type().is_ok_and(|kind| kind.is_file())) {
            match self.tend(dir, &entry.file_name().to_string_lossy(), is_first) {
                Err(error) if error.kind() != io::ErrorKind::NotFound => {
                    let path = entry.path();
                    fault =
                        Some(format!("cannot archive {}: {error}; check permissions and free space", path.display()));
                }
                _ => {}
            }
        }
        fault
    }

    fn tend(&self, dir: &Path, name: &str, is_first: bool) -> io::Result<()> {
        let Some(original) = originals(name).find(|name| !name.starts_with('.') && self.names.gives(name, None)) else {
            return Ok(());
        };
        let (path, settings) = (dir.join(name), &self.settings);
        let (is_home, is_plain) = (dir == settings.dir, !name.ends_with(".gz"));
        let age = fs::metadata(&path)?.modified()?.elapsed().unwrap_or_default();
        if is_first && is_home && is_plain {
            let file = OpenOptions::new().read(true).write(true).open(&path)?;
            file.lock()?;
            mend(&file)?;
        }
        if age < QUIET || self.names.gives(original, Some(Timestamp::now())) {
            return Ok(());
        }
        let (compresses, home) = (is_plain && settings.compress, settings.backup_dir.as_ref().unwrap_or(&settings.dir));
        if settings.delete_after.is_some_and(|longest| age > longest.0) {
            let file = File::open(&path)?;
            return if is_unchanged(&file, &file.metadata()?)? { fs::remove_file(path) } else { Ok(()) };
        }
        if is_home && (compresses || home != dir) {
            self.archive(&path, home, original, if is_plain && !compresses { "" } else { ".gz" }, compresses)?;
        }
        Ok(())
    }

    /// Removes the file only once its copy is durable. The copy replaces nothing, and keeps the file's time.
    fn archive(&self, path: &Path, home: &Path, original: &str, ending: &str, compresses: bool) -> io::Result<()> {
        make_dir(home)?;
        let (file, draft_path) = (File::open(path)?, home.join(format!(".{original}.part")));
        let before = file.metadata()?;
        let draft = OpenOptions::new().write(true).create(true).truncate(false).mode(MODE).open(&draft_path)?;
        // An earlier run of this output may not have stopped yet.
        if draft.try_lock().is_err() {
            return Ok(());
        }
        let draft_path = tempfile::TempPath::try_from_path(draft_path)?;
        draft.set_len(0)?;
        if compresses {
            let mut encoder = GzEncoder::new(&draft, Compression::default());
            self.copy(&file, &mut encoder)?;
            encoder.finish()?;
        } else {
            self.copy(&file, &mut &draft)?;
        }
        draft.set_modified(before.modified()?)?;
        draft.sync_all()?;
        if !is_unchanged(&file, &before)? {
            return Ok(());
        }
        let numbers = std::iter::once(String::new()).chain((2..).map(|number: u32| format!(".{number}")));
        let free = numbers.map(|number| home.join(format!("{original}{number}{ending}"))).find(|name| !name.exists());
        draft_path.persist_noclobber(free.unwrap_or_default())?;
        sync_dir(home)?;
        fs::remove_file(path)
    }

    fn copy(&self, file: &File, out: &mut impl Write) -> io::Result<()> {
        while io::copy(&mut file.take(STRETCH), out)? > 0 {
            if self.stop.is_cancelled() {
                return Err(io::Error::other("the output has stopped"));
            }
        }
        Ok(())
    }
}

/// Locks a file against the writer, and says whether it is still there, as it was, and quiet.
fn is_unchanged(file: &File, before: &fs::Metadata) -> io::Result<bool> {
    file.lock()?;
    let now = file.metadata()?;
    Ok(now.nlink() > 0 && now.len() == before.len() && now.modified()?.elapsed().is_ok_and(|age| age >= QUIET))
}

/// The names that a file may have had before it became `NAME.gz`, `NAME.2.gz` or `NAME.2`.
fn originals(name: &str) -> impl Iterator<Item = &str> {
    let plain = name.strip_suffix(".gz").unwrap_or(name);
    let numbered = plain.rsplit_once('.').filter(|(_, number)| number.parse::<u32>().is_ok());
    [plain].into_iter().chain(numbered.map(|(original, _)| original))
}
