//! The folder that one gateway holds at a time.

use std::fs::{DirBuilder, File, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow, bail};

use crate::secret::Secret;

pub const TOKEN_FILE: &str = "admin.token";

/// Where the running gateway listens, which a flag or port 0 can make differ from its configuration.
pub const ADDRESS_FILE: &str = "address";

/// Holds the folder's lock until it is dropped, or the process ends.
pub struct DataDir {
    path: PathBuf,
    _lock: File,
}

impl DataDir {
    pub fn lock(path: &Path) -> anyhow::Result<Self> {
        let open = || {
            DirBuilder::new().recursive(true).mode(0o700).create(path)?;
            File::options().create(true).append(true).open(path.join("lock"))
        };
        let lock = open().with_context(|| format!("cannot write to data_dir {}", path.display()))?;
        match lock.try_lock() {
            Ok(()) => Ok(Self { path: path.into(), _lock: lock }),
            Err(TryLockError::WouldBlock) => {
                bail!(
                    "{} is locked by another gateway; stop that one, or give this one its own data_dir",
                    path.display()
                )
            }
            Err(TryLockError::Error(error)) => Err(error).with_context(|| format!("cannot lock {}", path.display())),
        }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The admin token, which the first start makes.
    pub fn admin_token(&self) -> anyhow::Result<Secret> {
        let file = self.path.join(TOKEN_FILE);
        if !file.exists() {
            let random = aws_lc_rs::rand::generate::<[u8; 32]>(&aws_lc_rs::rand::SystemRandom::new());
            let token = hex::encode(random.map_err(|_| anyhow!("the system gives no randomness"))?.expose());
            write_atomically(&file, format!("{token}\n").as_bytes())
                .with_context(|| format!("cannot write {}", file.display()))?;
        }
        crate::secret::SecretSource::File(file)
            .read()
            .map_err(|reason| anyhow!("{reason}; delete it to get a new token"))
    }
}

/// Writes a file with mode 0600, so that a crash leaves either all of it or what was there before.
pub fn write_atomically(path: &Path, content: &[u8]) -> io::Result<()> {
    let dir = path.parent().unwrap_or(Path::new("."));
    let mut draft = tempfile::NamedTempFile::new_in(dir)?;
    draft.write_all(content)?;
    draft.as_file().sync_all()?;
    draft.persist(path)?;
    File::open(dir)?.sync_all()
}
