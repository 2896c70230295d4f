//! The small values that a gateway must remember, and that gateways on one fabric share.

use async_trait::async_trait;
use bytes::Bytes;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::Unavailable;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    pub value: Bytes,
    /// Above 0, and different after each write.
    pub revision: u64,
}

/// Values by key. A key is `KIND.NAME`, where the name is any text of up to 500 bytes.
#[async_trait]
pub trait Memory: Send + Sync {
    async fn get(&self, key: &str) -> Result<Option<Entry>, Unavailable>;

    /// The entries whose keys start with `prefix`, which is `KIND.`, in the order of their keys.
    async fn list(&self, prefix: &str) -> Result<Vec<(String, Entry)>, Unavailable>;

    /// Writes, and returns the new revision. With `expected`, writes only if that is still the key's revision
    /// (0 for an absent key), and returns `None` otherwise.
    async fn put(&self, key: &str, value: Bytes, expected: Option<u64>) -> Result<Option<u64>, Unavailable>;

    async fn delete(&self, key: &str) -> Result<(), Unavailable>;

    /// Returns once every earlier write would survive a crash. Without it, they do soon after.
    async fn sync(&self) -> Result<(), Unavailable>;
}

impl Entry {
    pub fn parse<T: DeserializeOwned>(&self) -> Result<T, Unavailable> {
        serde_json::from_slice(&self.value).map_err(|error| Unavailable(format!("a stored record is damaged: {error}")))
    }
}

impl dyn Memory + '_ {
    pub async fn recall<T: DeserializeOwned>(&self, key: &str) -> Result<Option<T>, Unavailable> {
        self.get(key).await?.as_ref().map(Entry::parse).transpose()
    }

    /// Writes a value as JSON, durably.
    pub async fn remember(&self, key: &str, value: &(impl Serialize + Sync)) -> Result<(), Unavailable> {
        self.put(key, serde_json::to_vec(value).map_err(Unavailable::because)?.into(), None).await?;
        self.sync().await
    }
}
