//! The deadline on calls to the object store.

use std::time::Duration;

use futures_util::{Stream, StreamExt};
use object_store::path::Path;
use object_store::{Error, ObjectMeta, ObjectStore, Result};

/// A bucket's client gives up sooner. A directory's has no deadline, and may be on a network.
const MAX_CALL_TIME: Duration = Duration::from_secs(120);

/// Fails a call that is not answered in time. A write that fails so may still be carried out.
pub(super) async fn in_time<T>(call: impl Future<Output = Result<T>>) -> Result<T> {
    within(MAX_CALL_TIME, call).await
}

/// The same for a call on one object. `None` if there is no such object.
pub(super) async fn if_found<T>(call: impl Future<Output = Result<T>>) -> Result<Option<T>> {
    match in_time(call).await {
        Err(Error::NotFound { .. }) => Ok(None),
        found => found.map(Some),
    }
}

/// Lists a folder. That may take any time, as long as each next object comes in time.
pub(super) fn list_in_time(
    objects: &dyn ObjectStore,
    folder: &str,
) -> impl Stream<Item = Result<ObjectMeta>> + Unpin + use<> {
    each_within(MAX_CALL_TIME, objects.list(Some(&Path::from(folder)))).boxed()
}

async fn within<T>(limit: Duration, call: impl Future<Output = Result<T>>) -> Result<T> {
    tokio::time::timeout(limit, call).await.unwrap_or_else(|_| Err(late(limit)))
}

fn each_within<T>(
    limit: Duration,
    items: impl Stream<Item = Result<T>>,
) -> impl Stream<Item = Result<T>> {
    tokio_stream::StreamExt::timeout(items, limit)
        .map(move |item| item.unwrap_or_else(|_| Err(late(limit))))
}

fn late(limit: Duration) -> Error {
    let source = format!("no answer came in {} s", limit.as_secs()).into();
    Error::Generic { store: "object store", source }
}

#[cfg(test)]
mod tests {
    use std::pin::pin;

    use futures_util::{TryStreamExt, future, stream};

    use super::*;

    const LIMIT: Duration = Duration::from_millis(10);

    #[tokio::test]
    async fn silent_call_fails() {
        let error = within::<()>(LIMIT, future::pending()).await.unwrap_err();
        assert!(error.to_string().contains("no answer came"), "{error}");
    }

    #[tokio::test]
    async fn listing_that_falls_silent_fails_and_is_not_taken_as_whole() {
        let mut listing = pin!(each_within(LIMIT, stream::iter([Ok(1)]).chain(stream::pending())));
        assert_eq!(listing.try_next().await.unwrap(), Some(1));
        let error = listing.try_next().await.unwrap_err();
        assert!(error.to_string().contains("no answer came"), "{error}");
    }
}
