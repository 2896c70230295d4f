//! Files of whole lines. Whoever changes one holds its lock.

use std::fs::{File, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::Path;

/// Events are not for every user of the machine.
pub const MODE: u32 = 0o640;

/// Appends lines, and returns once they would survive a power cut. After an error none of them are there.
pub fn append(dir: &Path, name: &str, lines: &[u8]) -> io::Result<()> {
    make_dir(dir)?;
    // Opened each time, so that a file which was moved or deleted is made anew.
    let mut file = loop {
        let file = OpenOptions::new().read(true).append(true).create(true).mode(MODE).open(dir.join(name))?;
        file.lock()?;
        // It may have been archived while this waited for the lock.
        if file.metadata()?.nlink() > 0 {
            break file;
        }
    };
    let length = mend(&file)?;
    if length == 0 {
        sync_dir(dir)?;
    }
    file.write_all(lines).and_then(|()| file.sync_data()).inspect_err(|_| _ = file.set_len(length))
}

/// Cuts off a last line that a crash left unfinished, and returns the length. That line was never acknowledged.
pub fn mend(file: &File) -> io::Result<u64> {
    let length = file.metadata()?.len();
    let (mut end, mut block) = (length, [0; 4096]);
    while end > 0 {
        let start = end.saturating_sub(block.len() as u64);
        let block = &mut block[..(end - start) as usize];
        file.read_exact_at(block, start)?;
        let line_end = memchr::memrchr(b'\n', block);
        end = start + line_end.map_or(0, |place| place as u64 + 1);
        if line_end.is_some() {
            break;
        }
    }
    if end < length {
        file.set_len(end)?;
    }
    Ok(end)
}

/// Makes a folder and those above it, durably.
pub fn make_dir(dir: &Path) -> io::Result<()> {
    let missing = dir.ancestors().take_while(|dir| !dir.is_dir()).count();
    if missing > 0 {
        std::fs::create_dir_all(dir)?;
    }
    dir.ancestors().skip(1).take(missing).try_for_each(sync_dir)
}

pub fn sync_dir(dir: &Path) -> io::Result<()> {
    File::open(dir)?.sync_all()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_torn_line_of_any_length_is_cut_before_the_next_is_written() {
        let dir = tempfile::tempdir().unwrap();
        for whole in ["", "a\nb\n"] {
            for torn in [0, 1, 4095, 4096, 4097, 20_000] {
                std::fs::write(dir.path().join("f"), format!("{whole}{}", "x".repeat(torn))).unwrap();
                append(dir.path(), "f", b"c\n").unwrap();
                assert_eq!(std::fs::read_to_string(dir.path().join("f")).unwrap(), format!("{whole}c\n"));
            }
        }
    }
}
