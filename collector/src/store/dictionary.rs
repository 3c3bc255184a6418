//! A shared dictionary as objects: a base, and a tail that is rewritten as it grows.

use pilotlight_compact::{Extent, StoredDictionary};

use super::{BlockRange, ReadError, Store};

/// A dictionary's parts, fetched but not checked.
#[derive(Debug)]
pub(crate) struct DictionaryParts(Vec<(BlockRange, bytes::Bytes)>);

impl DictionaryParts {
    /// Also gives the extent of the base.
    pub(crate) fn open(self) -> Result<(StoredDictionary, Extent), ReadError> {
        let (mut dictionary, mut base) = (StoredDictionary::default(), None);
        for (part, bytes) in self.0 {
            dictionary.add(bytes).map_err(|cause| unreadable(part, cause.into()))?;
            base.get_or_insert(dictionary.extent());
        }
        Ok((dictionary, base.unwrap_or_default()))
    }
}

impl Store {
    pub(crate) async fn fetch_dictionary(
        &self,
        parts: Vec<BlockRange>,
    ) -> Result<DictionaryParts, ReadError> {
        let fetch = async |part| match self.read_charged(&[part]).await {
            Ok(mut read) => Ok((part, read.remove(0))),
            Err(cause) => Err(unreadable(part, cause)),
        };
        let parts: Vec<_> = parts.into_iter().map(fetch).collect();
        futures_util::future::try_join_all(parts).await.map(DictionaryParts)
    }
}

fn unreadable(part: BlockRange, cause: ReadError) -> ReadError {
    ReadError::Dictionary(part.object, Box::new(cause))
}
