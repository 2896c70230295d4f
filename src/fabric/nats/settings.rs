//! What the fabric takes from the file and from the gateway's machine.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;

use super::stream::check_subject;
use crate::config::{self, Config, Credentials};
use crate::message::Id;
use crate::store::write_atomically;
use crate::topic;

pub struct Settings {
    pub fabric: config::Fabric,
    pub login: Option<Credentials>,
    /// The subjects that the file's topics need.
    pub subjects: Vec<String>,
    /// This gateway's name.
    pub gateway: String,
}

impl Settings {
    pub fn of(config: &Config) -> Arc<Self> {
        let fabric = config.fabric.clone();
        let login = fabric.credentials.as_ref().and_then(|name| config.credentials.get(name)).cloned();
        let roots = config.receivers.iter().filter_map(|receiver| receiver.topic_root());
        let roots = roots.chain([topic::RESERVED.into()]).filter(|root| check_subject(root).is_ok());
        let subjects = roots.map(|root| root + ".>").collect::<BTreeSet<_>>().into_iter().collect();
        let gateway = fabric.gateway_name.clone().unwrap_or_else(|| {
            let host = std::fs::read_to_string("/proc/sys/kernel/hostname").or_else(|_| std::env::var("HOSTNAME"));
            format!("{}:{}", host.as_deref().unwrap_or("localhost").trim(), config.http.listen.port())
        });
        Arc::new(Self { fabric, login, subjects, gateway })
    }
}

/// What tells this `data_dir` from every other, so that a gateway which restarts need not wait for its own leases.
pub fn home(data_dir: &Path) -> std::io::Result<String> {
    let file = data_dir.join(crate::fabric::kind::NATS_FILE);
    std::fs::read_to_string(&file).or_else(|_| {
        let id = Id::unique().to_string();
        write_atomically(&file, id.as_bytes()).map(|()| id)
    })
}
