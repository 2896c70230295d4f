//! `kind = "file"`: lines in files, synced before they are acknowledged.

mod archive;
mod lines;

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use async_trait::async_trait;
use tokio::sync::{Mutex, watch};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::destination::{Destination, Fate, Setback, decide};
use crate::config::output::FileOutput;
use crate::fabric::Delivery;
use crate::message::Fields;
use crate::template::{Extras, Namer};

/// A batch ends at this many files, since each costs a sync.
const MOST_FILES: usize = 32;

pub struct Files {
    settings: Arc<FileOutput>,
    namer: Option<Namer>,
    /// Held by the thread that is at the disk, so that a disk which hangs ties up only one.
    disk: Arc<Mutex<()>>,
    is_open: bool,
    archive_fault: watch::Receiver<Option<String>>,
    _archiving: DropGuard,
}

/// What one file gets of a batch.
#[derive(Default)]
struct Share {
    lines: Vec<u8>,
    places: Vec<usize>,
}

impl Files {
    pub fn new(settings: &FileOutput) -> Self {
        let (settings, stop, (faults, archive_fault)) =
            (Arc::new(settings.clone()), CancellationToken::new(), watch::channel(None));
        tokio::spawn(archive::keep(settings.clone(), faults, stop.clone()));
        let namer = settings.file_name.clone().map(Namer::new);
        Self { settings, namer, disk: Arc::default(), is_open: false, archive_fault, _archiving: stop.drop_guard() }
    }

    /// Does work on the folder, away from the runtime's threads.
    async fn in_dir(&mut self, work: impl FnOnce(&Path) -> std::io::Result<()> + Send + 'static) -> Result<(), String> {
        let (turn, settings) = (self.disk.clone().lock_owned().await, self.settings.clone());
        let task = tokio::task::spawn_blocking(move || work(&settings.dir).inspect(|()| drop(turn)));
        let result = task.await.unwrap_or_else(|error| Err(error.into()));
        self.is_open = result.is_ok();
        let dir = self.settings.dir.display();
        result.map_err(|error| format!("cannot write in {dir}: {error}; check its permissions and free space"))
    }

    fn share_out(&mut self, batch: &[Delivery], fates: &mut [Option<Fate>]) -> BTreeMap<String, Share> {
        let mut shares = BTreeMap::<String, Share>::new();
        for (place, delivery) in batch.iter().enumerate() {
            let fields = delivery.message.fields();
            let name = self.namer.as_mut().map(|namer| namer.name(&fields)).unwrap_or_default();
            let is_full = shares.len() == MOST_FILES;
            let share = match shares.get_mut(name) {
                Some(share) => share,
                None if is_full => break,
                None => shares.entry(name.into()).or_default(),
            };
            match write_line(&self.settings, &fields, delivery.loss_gap, &mut share.lines) {
                Ok(()) => share.places.push(place),
                Err(fate) => fates[place] = Some(fate),
            }
        }
        shares.retain(|_, share| !share.places.is_empty());
        shares
    }
}

fn write_line(settings: &FileOutput, fields: &Fields, loss_gap: u64, out: &mut Vec<u8>) -> Result<(), Fate> {
    if let Some(template) = &settings.line {
        let line =
            template.render_json(fields.message, &Extras { loss_gap, ..Extras::default() }).map_err(Fate::Refused)?;
        if line.trim().is_empty() {
            return Err(Fate::Withheld("skipped"));
        }
        out.extend_from_slice(line.trim().replace(['\r', '\n'], " ").as_bytes());
    } else {
        fields.write_json(loss_gap, out);
    }
    out.push(b'\n');
    Ok(())
}

#[async_trait]
impl Destination for Files {
    async fn open(&mut self) -> Result<(), Setback> {
        if !self.is_open {
            self.in_dir(|dir| lines::make_dir(dir).and_then(|()| tempfile::tempfile_in(dir)).map(drop)).await?;
        }
        Ok(())
    }

    async fn send(&mut self, batch: &[Delivery], fates: &mut [Option<Fate>]) -> Result<(), Setback> {
        for (name, Share { lines, places }) in self.share_out(batch, fates) {
            self.in_dir(move |dir| lines::append(dir, &name, &lines)).await?;
            decide(fates, &places, &Fate::Delivered)?;
        }
        Ok(())
    }

    fn concern(&self) -> Option<String> {
        self.archive_fault.borrow().clone()
    }
}
