//! Results that the collector has yet to acknowledge: a file for each, so that they outlast the agent.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::PathBuf;
use std::time::Duration;

use bytes::Bytes;
use pilotlight_proto::MAX_DELIVERY_BYTES;
use pilotlight_proto::capture::Cause;
use pilotlight_proto::v1::Delivery;
use prost::Message;
use tokio::fs;
use tokio::sync::watch;

use super::Key;
use crate::state;

const MAX_DISK_BYTES: usize = 256 << 20;
/// What is held in memory while the disk takes nothing.
const MAX_MEMORY_BYTES: usize = 8 << 20;
const SHORTAGE_PAUSE: Duration = Duration::from_secs(1);

/// Where a result is. The numbers are its size in bytes.
#[derive(Clone, Debug)]
enum Storage {
    /// Its room is taken, and its file is being written.
    Coming(usize),
    Disk(usize),
    Memory(Bytes),
}

#[derive(Debug)]
pub(super) struct Outbox {
    directory: PathBuf,
    entries: watch::Sender<BTreeMap<Key, Storage>>,
}

impl Outbox {
    pub(super) fn open(directory: PathBuf) -> Self {
        let mut entries = BTreeMap::new();
        for file in std::fs::read_dir(&directory).into_iter().flatten().flatten() {
            let name = file.file_name();
            if let (Some(key), Ok(metadata)) = (name.to_str().and_then(key_of), file.metadata()) {
                entries.insert(key, Storage::Disk(metadata.len() as usize));
            } else if name.as_encoded_bytes().ends_with(b".part") {
                _ = std::fs::remove_file(file.path());
            }
        }
        Self { directory, entries: watch::Sender::new(entries) }
    }

    pub(super) fn has(&self, key: Key) -> bool {
        self.entries.borrow().contains_key(&key)
    }

    /// Stores a result. What there is no room for is left out, and the result says so.
    pub(super) async fn put(&self, key: Key, mut delivery: Delivery) {
        self.entries.send_modify(|entries| {
            let taken = entries.values().map(|storage| match storage {
                Storage::Coming(bytes) | Storage::Disk(bytes) => *bytes,
                Storage::Memory(_) => 0,
            });
            let room = MAX_DISK_BYTES.saturating_sub(taken.sum());
            if room < MAX_DELIVERY_BYTES {
                fit(&mut delivery, room, "the agent holds too many results that are not delivered");
            }
            let limit = format!("the limit is {} MiB", MAX_DELIVERY_BYTES >> 20);
            fit(&mut delivery, MAX_DELIVERY_BYTES, &limit);
            entries.insert(key, Storage::Coming(delivery.encoded_len()));
        });
        let Err(error) = state::replace(self.path(key), delivery.encode_to_vec()).await else {
            let stored = Storage::Disk(delivery.encoded_len());
            return self.entries.send_modify(|entries| _ = entries.insert(key, stored));
        };
        let why = format!("the agent cannot write to {:?}: {error}", self.directory);
        tracing::warn!("{why}, so results wait in memory (make room on that disk)");
        self.entries.send_modify(|entries| {
            let taken = entries.values().map(|storage| match storage {
                Storage::Memory(bytes) => bytes.len(),
                _ => 0,
            });
            fit(&mut delivery, MAX_MEMORY_BYTES.saturating_sub(taken.sum()), &why);
            entries.insert(key, Storage::Memory(delivery.encode_to_vec().into()));
        });
    }

    /// Waits for a result of one of these sizes: the oldest after `last`, or else the oldest of all.
    /// A file that is lost or damaged is dropped.
    pub(super) async fn next(&self, sizes: &Range<usize>, last: Option<Key>) -> (Key, Delivery) {
        let mut entries = self.entries.subscribe();
        loop {
            let is_ready = |(_, storage): &(&Key, &Storage)| match storage {
                Storage::Coming(_) => false,
                Storage::Disk(bytes) => sizes.contains(bytes),
                Storage::Memory(bytes) => sizes.contains(&bytes.len()),
            };
            let next = entries
                .borrow_and_update()
                .iter()
                .filter(is_ready)
                .min_by_key(|(key, _)| Some(**key) <= last)
                .map(|(key, storage)| (*key, storage.clone()));
            let Some((key, storage)) = next else {
                _ = entries.changed().await;
                continue;
            };
            let bytes = match storage {
                Storage::Memory(bytes) => Ok(bytes),
                _ => fs::read(self.path(key)).await.map(Bytes::from),
            };
            match bytes.and_then(|bytes| Ok(Delivery::decode(bytes)?)) {
                Ok(delivery) => return (key, delivery),
                Err(error) if state::is_shortage(&error) => {
                    tokio::time::sleep(SHORTAGE_PAUSE).await;
                    continue;
                }
                Err(error) => tracing::warn!("dropped {:?}: {error}", self.path(key)),
            }
            self.remove(key).await;
        }
    }

    pub(super) async fn remove(&self, key: Key) {
        // A file that stays is delivered again after a restart, and is a repeat then.
        _ = fs::remove_file(self.path(key)).await;
        self.entries.send_modify(|entries| _ = entries.remove(&key));
    }

    pub(super) async fn emptied(&self) {
        _ = self.entries.subscribe().wait_for(BTreeMap::is_empty).await;
    }

    fn path(&self, key: Key) -> PathBuf {
        self.directory.join(format!("{}-{}.result", key.capture_id(), key.index))
    }
}

fn key_of(file_name: &str) -> Option<Key> {
    let (capture, index) = file_name.strip_suffix(".result")?.split_once('-')?;
    Some(Key { capture: u64::from_str_radix(capture, 16).ok()?, index: index.parse().ok()? })
}

/// Leaves out the original files, the timeline and then the profiles, until the rest is within `room`.
fn fit(delivery: &mut Delivery, room: usize, why: &str) {
    if delivery.encoded_len() > room && !delivery.originals.is_empty() {
        delivery.originals.clear();
        delivery.notes.push(format!("there was no room for its original file ({why})"));
    }
    if delivery.encoded_len() > room && !delivery.timeline.is_empty() {
        delivery.timeline.clear();
        delivery.notes.push(format!("there was no room for its timeline ({why})"));
    }
    if delivery.encoded_len() > room
        && delivery.profiles.iter().any(|profile| !profile.block.is_empty())
    {
        delivery.profiles.clear();
        delivery.fault = Some(Cause::TooLarge.fault(format!("there is no room for it ({why})")));
    }
}

#[cfg(test)]
mod tests {
    use pilotlight_proto::v1::{DeliveredFile, DeliveredProfile};
    use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

    use super::*;

    const KEY: Key = Key { capture: 7, index: 1 };
    const ANY_SIZE: Range<usize> = 0..usize::MAX;

    fn delivery(original_bytes: usize) -> Delivery {
        let data = vec![0; original_bytes].into();
        Delivery {
            profiles: vec![DeliveredProfile { block: "block".into(), ..Default::default() }],
            originals: vec![DeliveredFile { extension: "jfr".into(), data }],
            ..Delivery::default()
        }
    }

    /// A result is there for the next agent until it is removed, and a torn file is passed over.
    #[tokio::test]
    async fn result_outlasts_the_agent() {
        let directory = tempfile::tempdir().unwrap();
        let open = || Outbox::open(directory.path().to_owned());
        open().put(KEY, delivery(10)).await;
        std::fs::write(directory.path().join("0000000000000001-0.result"), [0x0a, 9]).unwrap();
        assert_eq!(open().next(&ANY_SIZE, None).await, (KEY, delivery(10)));
        open().remove(KEY).await;
        assert_eq!(std::fs::read_dir(directory.path()).unwrap().count(), 0);
    }

    /// The limit is the process's, and nextest gives each test its own.
    #[tokio::test]
    async fn result_outlasts_a_shortage_of_descriptors() {
        let directory = tempfile::tempdir().unwrap();
        let outbox = Outbox::open(directory.path().to_owned());
        outbox.put(KEY, delivery(10)).await;
        let usual = getrlimit(Resource::Nofile);
        setrlimit(Resource::Nofile, Rlimit { current: Some(0), ..usual }).unwrap();
        let starved = tokio::time::timeout(SHORTAGE_PAUSE / 4, outbox.next(&ANY_SIZE, None)).await;
        setrlimit(Resource::Nofile, usual).unwrap();
        assert!(starved.is_err() && outbox.path(KEY).exists());
        assert_eq!(outbox.next(&ANY_SIZE, None).await, (KEY, delivery(10)));
    }

    /// A result that stays in the outbox, or a large one, keeps no other from being sent.
    #[tokio::test]
    async fn results_take_turns_by_size() {
        let directory = tempfile::tempdir().unwrap();
        let outbox = Outbox::open(directory.path().to_owned());
        for (index, bytes) in [(0, 5000), (1, 10), (2, 10)] {
            outbox.put(Key { index, ..KEY }, delivery(bytes)).await;
        }
        let mut last = None;
        for expected in [1, 2, 1] {
            let (key, _) = outbox.next(&(0..1000), last).await;
            assert_eq!(key.index, expected);
            last = Some(key);
        }
        assert_eq!(outbox.next(&(1000..usize::MAX), None).await.0.index, 0);
    }

    /// With no disk the profile still gets through, and a note says what did not.
    #[tokio::test]
    async fn failing_disk_costs_only_a_large_original() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let outbox = Outbox::open(file.path().join("captures"));
        outbox.put(KEY, delivery(MAX_MEMORY_BYTES)).await;
        let (_, kept) = outbox.next(&ANY_SIZE, None).await;
        assert_eq!((kept.profiles.len(), kept.originals.len()), (1, 0));
        assert!(kept.notes[0].contains("cannot write"), "{kept:?}");
    }
}
