//! Opens SQLite files: creates them whole, checks them, and brings their format up to date.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, anyhow, bail};
use rusqlite::{Connection, ErrorCode, OpenFlags};

use super::{Unavailable, write_atomically};

/// A larger file would hold up the start for too long. Damage in it shows when that part is read.
const LARGEST_CHECKED_WHOLE: u64 = 512 << 20;

/// What the write-ahead log is cut back to.
const LARGEST_WAL: u64 = 32 << 20;

/// How long a write waits for another program's lock, and a checkpoint for the reads that are under way.
const LOCK_PATIENCE: Duration = Duration::from_secs(5);
const READ_PATIENCE: Duration = Duration::from_millis(100);

/// Opens a file for writing. `migrations[N]` takes format version N to N + 1, so their count is today's version.
pub fn open(path: &Path, migrations: &[&str]) -> anyhow::Result<Connection> {
    if !path.exists() {
        if path.with_file_name(wal_name(path)).exists() {
            return Err(damaged(path, "it is gone, but its write-ahead log is still there"));
        }
        create(path, migrations[0]).with_context(|| format!("cannot create {}", path.display()))?;
    }
    // SQLite would take an empty file for a new one, and discard the log beside it.
    let size = path.metadata()?.len();
    if size == 0 {
        return Err(damaged(path, "it is empty"));
    }
    let explain = |error: rusqlite::Error| match error.sqlite_error_code() {
        Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase) => damaged(path, &error.to_string()),
        _ => anyhow!("cannot open {}: {error}", path.display()),
    };
    let mut db = Connection::open(path).map_err(explain)?;
    let version: u32 = db.pragma_query_value(None, "user_version", |row| row.get(0)).map_err(explain)?;
    if version == 0 {
        return Err(damaged(path, "it has no format version"));
    }
    let Some(pending) = migrations.get(version as usize..) else {
        bail!(
            "{} has format version {version}, which is newer than the {} that this tapline reads; upgrade tapline",
            path.display(),
            migrations.len()
        );
    };
    if size <= LARGEST_CHECKED_WHOLE {
        let verdict: String = db.query_row("PRAGMA quick_check(1)", [], |row| row.get(0)).map_err(explain)?;
        if verdict != "ok" {
            return Err(damaged(path, &verdict.replace('\n', " ")));
        }
    }
    let settings = format!(
        "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA journal_size_limit = {LARGEST_WAL};
         PRAGMA cache_size = -1024"
    );
    db.execute_batch(&settings).and_then(|()| db.busy_timeout(LOCK_PATIENCE)).map_err(explain)?;
    for (next, migration) in (version + 1..).zip(pending) {
        let transaction = db.transaction()?;
        transaction.execute_batch(&format!("{migration}; PRAGMA user_version = {next}")).map_err(explain)?;
        transaction.commit().map_err(explain)?;
    }
    Ok(db)
}

/// Opens a file that [`open`] has opened, for reading beside the writer.
pub fn open_reader(path: &Path) -> rusqlite::Result<Connection> {
    let db = Connection::open_with_flags(path, OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_NO_MUTEX)?;
    db.pragma_update(None, "cache_size", -512)?;
    Ok(db)
}

/// Empties a write-ahead log that has grown too large. SQLite does so only at a moment when no one reads, and readers
/// that overlap never give it one.
pub fn bound_wal(db: &Connection, path: &Path) -> rusqlite::Result<()> {
    if path.with_file_name(wal_name(path)).metadata().is_ok_and(|wal| wal.len() > LARGEST_WAL) {
        db.busy_timeout(READ_PATIENCE)?;
        let checkpoint = db.execute_batch("PRAGMA wal_checkpoint(TRUNCATE)");
        db.busy_timeout(LOCK_PATIENCE).and(checkpoint)?;
    }
    Ok(())
}

fn wal_name(path: &Path) -> String {
    format!("{}-wal", path.file_name().unwrap_or_default().display())
}

fn create(path: &Path, schema: &str) -> anyhow::Result<()> {
    let draft = tempfile::NamedTempFile::new_in(path.with_file_name(""))?;
    Connection::open(&draft)?.execute_batch(&format!(
        "PRAGMA page_size = 8192; PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; {schema}; PRAGMA user_version = 1"
    ))?;
    Ok(write_atomically(path, &std::fs::read(&draft)?)?)
}

fn damaged(path: &Path, how: &str) -> anyhow::Error {
    anyhow!(
        "the store {} is damaged: {how}. Restore it from a backup, or move it and {} aside to start an empty one; \
         `sqlite3 FILE .recover` salvages what is readable",
        path.display(),
        wal_name(path)
    )
}

impl From<rusqlite::Error> for Unavailable {
    fn from(error: rusqlite::Error) -> Self {
        Self(match error.sqlite_error_code() {
            Some(ErrorCode::DiskFull) => "the disk that holds data_dir is full; free some space".into(),
            Some(ErrorCode::DatabaseCorrupt) => format!("the store is damaged ({error}); restore it from a backup"),
            Some(ErrorCode::DatabaseBusy) => "another program has locked the store; close that program".into(),
            _ => format!("the store failed ({error}); check the space and health of the disk that holds data_dir"),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const FIRST: &str = "CREATE TABLE t (a)";

    #[test]
    fn an_older_format_is_migrated_and_a_newer_one_refused() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("x.db");
        open(&path, &[FIRST]).unwrap().execute("INSERT INTO t VALUES (7)", []).unwrap();
        let db = open(&path, &[FIRST, "ALTER TABLE t ADD b DEFAULT 1"]).unwrap();
        assert_eq!(db.query_row("SELECT a + b FROM t", [], |row| row.get(0)), Ok(8));
        drop(db);
        assert!(open(&path, &[FIRST]).unwrap_err().to_string().contains("version 2, which is newer"));
    }

    #[test]
    fn a_log_that_a_reader_let_grow_is_emptied() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("x.db");
        let (db, reader) = (open(&path, &[FIRST]).unwrap(), open_reader(&path).unwrap());
        let wal_size = || dir.path().join("x.db-wal").metadata().unwrap().len();
        reader.execute_batch("BEGIN; SELECT count(*) FROM t").unwrap();
        db.execute("INSERT INTO t VALUES (zeroblob(?))", [LARGEST_WAL as i64]).unwrap();
        bound_wal(&db, &path).unwrap();
        assert!(wal_size() > LARGEST_WAL);
        reader.execute_batch("COMMIT").unwrap();
        bound_wal(&db, &path).unwrap();
        assert_eq!(wal_size(), 0);
    }

    #[test]
    fn a_damaged_file_is_refused_and_left_as_it_is() {
        let damages: [fn(&mut Vec<u8>); 4] =
            [Vec::clear, |bytes| bytes.truncate(9000), |bytes| bytes[..100].fill(7), |bytes| bytes[8192..].fill(7)];
        for damage in damages {
            let dir = tempfile::tempdir().unwrap();
            let path = dir.path().join("x.db");
            open(&path, &[FIRST]).unwrap().execute("INSERT INTO t VALUES (zeroblob(50000))", []).unwrap();
            let mut bytes = std::fs::read(&path).unwrap();
            damage(&mut bytes);
            std::fs::write(&path, &bytes).unwrap();
            let error = open(&path, &[FIRST]).unwrap_err().to_string();
            assert!(error.contains("damaged") && error.contains("backup"), "{error}");
            assert!(std::fs::read(&path).unwrap() == bytes);
        }
    }
}
