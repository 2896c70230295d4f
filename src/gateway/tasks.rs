//! A set of named tasks that follows the configuration, restarting only those whose settings differ.

use std::collections::BTreeMap;

use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

struct Task<S> {
    settings: S,
    stop: CancellationToken,
    handle: JoinHandle<()>,
}

pub struct Tasks<S>(BTreeMap<String, Task<S>>);

impl<S> Default for Tasks<S> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<S: Clone + PartialEq> Tasks<S> {
    /// Stops, all at once, each task whose settings are not among `wanted`. Returns their names.
    pub async fn keep_only(&mut self, wanted: &[S]) -> Vec<String> {
        let stopping: Vec<_> = self.0.extract_if(.., |_, task| !wanted.contains(&task.settings)).collect();
        stopping.iter().for_each(|(_, task)| task.stop.cancel());
        let mut names = Vec::new();
        for (name, task) in stopping {
            _ = task.handle.await;
            names.push(name);
        }
        names
    }

    /// Starts a task, unless one of that name runs. Returns whether it did.
    pub fn ensure<F>(&mut self, name: &str, settings: &S, run: impl FnOnce(S, CancellationToken) -> F) -> bool
    where
        F: Future<Output = ()> + Send + 'static,
    {
        if self.0.contains_key(name) {
            return false;
        }
        let stop = CancellationToken::new();
        let handle = tokio::spawn(run(settings.clone(), stop.clone()));
        self.0.insert(name.into(), Task { settings: settings.clone(), stop, handle });
        true
    }
}
