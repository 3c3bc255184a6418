//! Pairs a catalog with its objects. To any other catalog they are all orphans.

use std::time::Duration;

use futures_util::TryStreamExt;
use object_store::path::Path;
use object_store::{Error, ObjectStore, ObjectStoreExt, PutMode};

use super::deadline::{in_time, list_in_time};
use super::{PREFIXES, Result, Store, StoreError};

pub(super) const MARKER: &str = "store-id";
/// Within the time that the chart gives a readiness probe.
const PROBE_TIMEOUT: Duration = Duration::from_secs(3);

impl Store {
    /// Pairs two parts that are new or are from before there were IDs, and checks any others.
    ///
    /// A collector writes the marker, then notes that in the catalog, then stores data. Reading in
    /// the opposite order makes it safe for many to start at once.
    pub(super) async fn pair(&self, place: &str) -> Result<()> {
        let has_objects = has_objects(&*self.objects).await?;
        let has_rows = self.catalog.lists_objects().await?;
        self.catalog.propose_identity().await?;
        let (id, paired) = self.catalog.identity().await?;
        if self.read_named(MARKER).await?.is_none() {
            if paired || (has_rows && !has_objects && !self.sole) {
                return Err(StoreError::OtherObjects(place.to_owned()));
            }
            if has_objects && !has_rows && !self.sole {
                return Err(StoreError::OtherCatalog(place.to_owned()));
            }
            let path = Path::from(MARKER);
            let line = format!("{id}\n");
            match in_time(self.objects.put_opts(&path, line.into(), PutMode::Create.into())).await {
                Ok(_) | Err(Error::AlreadyExists { .. }) => {}
                Err(error) => return Err(error.into()),
            }
        }
        self.check_pair(place).await?;
        if !paired {
            self.catalog.note_paired().await?;
        }
        Ok(())
    }

    pub(super) async fn check_pair(&self, place: &str) -> Result<()> {
        let (id, _) = self.catalog.identity().await?;
        match self.read_named(MARKER).await? {
            Some(marker) if marker.trim_ascii() == id.as_bytes() => Ok(()),
            Some(_) => Err(StoreError::OtherCatalog(place.to_owned())),
            None => Err(StoreError::OtherObjects(place.to_owned())),
        }
    }

    /// Says which part does not answer. Anyone may ask, so why is only logged.
    pub(crate) async fn readiness(&self) -> Result<(), String> {
        let head = async { Ok(self.objects.head(&Path::from(MARKER)).await.map(drop)?) };
        tokio::try_join!(probe("catalog", self.catalog.ping()), probe("object store", head))
            .map(drop)
    }
}

async fn probe(part: &str, answer: impl Future<Output = Result<()>>) -> Result<(), String> {
    match tokio::time::timeout(PROBE_TIMEOUT, answer).await {
        Ok(Ok(())) => Ok(()),
        Ok(Err(error)) => {
            tracing::warn!("{error}");
            Err(format!("the {part} fails (see the collector's log)"))
        }
        Err(_) => {
            Err(format!("the {part} does not answer (check that it runs and can be reached)"))
        }
    }
}

pub(super) async fn has_objects(objects: &dyn ObjectStore) -> Result<bool, Error> {
    for prefix in PREFIXES {
        if list_in_time(objects, prefix).try_next().await?.is_some() {
            return Ok(true);
        }
    }
    Ok(false)
}

#[cfg(test)]
mod tests {
    use futures_util::future::try_join_all;
    use pilotlight_rig::{Postgres, S3};

    use super::*;
    use crate::metrics::Metrics;
    use crate::store::Backends;

    /// Collectors that start at once share one store, and neither part is taken with another's.
    #[tokio::test]
    async fn parts_are_paired_once() {
        let (postgres, s3) = (Postgres::start().unwrap(), S3::start().unwrap());
        let (backends, directory) = (Backends::of(&postgres, &s3), tempfile::tempdir().unwrap());
        let metrics = Metrics::register(&mut Default::default());
        let open = async |backends: &Backends| {
            Store::open(directory.path(), backends, metrics.clone()).await
        };
        let stores = try_join_all([&backends; 5].map(&open)).await.unwrap();
        assert!(stores.iter().all(|store| !store.sole));
        Store::inspect(directory.path(), &backends).await.unwrap();

        let new_catalog = Backends { catalog: None, ..backends.clone() };
        assert!(matches!(open(&new_catalog).await, Err(StoreError::OtherCatalog(_))));
        let objects = Some(format!("{}-other", s3.url()).parse().unwrap());
        let new_prefix = Backends { objects, ..backends };
        assert!(matches!(open(&new_prefix).await, Err(StoreError::OtherObjects(_))));
    }
}
