//! The ages and the size that a store is kept within. They belong to the store, so a collector
//! that is given none keeps to those in the catalog.

use std::time::{Duration, Instant};

use bytesize::ByteSize;
use jiff::Timestamp;
use pilotlight_profile::time::timestamp;
use strum::IntoEnumIterator;

use super::catalog::{Bound, BoundName, StoredBounds, nanos};
use super::clock::Clock;
use super::volume::{Allowance, Space};
use super::{Result, Store};

const DAY: Duration = Duration::from_secs(86_400);
const DEFAULT_AGE: Duration = Duration::from_secs(30 * 86_400);

/// Bounds to set. With `None`, the store keeps the one that it has.
#[derive(Clone, Copy, Debug, Default)]
pub struct Bounds {
    /// How long profiles are kept. By default, 30 days.
    pub retention: Option<Duration>,
    /// How long captures are kept. By default, as long as profiles.
    pub capture_retention: Option<Duration>,
    pub max_size: Option<MaxSize>,
}

/// The size past which the oldest data is deleted.
#[derive(Clone, Copy, Debug)]
pub enum MaxSize {
    /// The default: it follows the volume, and a bucket has none.
    Auto,
    Bytes(u64),
}

/// The bounds that are in force at one moment. Its ages are by the wall clock.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Retention {
    pub(crate) age: Duration,
    pub(crate) capture_age: Duration,
    pub(crate) bytes: u64,
    /// The part of `bytes` that captures may take.
    pub(crate) capture_bytes: u64,
}

#[cfg(test)]
impl Retention {
    pub(crate) const fn new(age: Duration, bytes: u64) -> Self {
        Self { age, capture_age: age, bytes, capture_bytes: bytes / 4 }
    }
}

/// What a collector works the bounds in force out from. At first they delete nothing.
#[derive(Debug, Default)]
pub(super) struct Limits {
    stored: StoredBounds,
    /// `None` for a bucket.
    allowance: Option<Allowance>,
    clock: Clock,
    /// When `clock` was last read by this collector.
    observed: Option<Instant>,
}

/// The time that is `age` before `now`. An age may be for ever.
pub(crate) fn ago(now: Timestamp, age: Duration) -> Timestamp {
    now.checked_sub(age).unwrap_or(Timestamp::MIN)
}

/// The age that a bound allows. `default` is what it is unless it was given.
fn age_of(bound: Option<Bound>, default: Duration) -> Duration {
    match bound {
        Some(Bound::Given(millis)) => Duration::from_millis(millis),
        Some(Bound::Default) => default,
        Some(Bound::Undecided) | None => Duration::MAX,
    }
}

impl Limits {
    fn in_force(&mut self) -> Retention {
        let age = age_of(self.stored.age, DEFAULT_AGE);
        let capture_age = age_of(self.stored.capture_age, age);
        let before = self.observed.replace(Instant::now());
        let elapsed = before.map_or(Duration::ZERO, |before| before.elapsed());
        let now = nanos(Timestamp::now());
        if let Some(gap) = self.clock.observe(now, elapsed, age.min(capture_age)) {
            tracing::warn!(
                "the clock has gone from {:.0} to {:.0} while the store was not in use, and no \
                 data is deleted for that time (set the clock, if it is wrong)",
                timestamp(gap.start),
                timestamp(gap.end)
            );
        }
        let (bytes, capture_bytes) = match (self.stored.size, self.allowance) {
            (Some(Bound::Given(bytes)), _) => (bytes, bytes / 4),
            (Some(Bound::Default), Some(allowed)) => (allowed.bytes, allowed.capture_bytes),
            _ => (u64::MAX, u64::MAX),
        };
        Retention {
            age: self.clock.stretch(age),
            capture_age: self.clock.stretch(capture_age),
            bytes,
            capture_bytes,
        }
    }
}

impl Store {
    /// The bounds in force. Read the clock before this, so that a jump in between deletes nothing.
    pub(crate) fn retention(&self) -> Retention {
        self.limits.lock().in_force()
    }

    pub(super) fn follows_volume(&self) -> bool {
        self.limits.lock().stored.size == Some(Bound::Default)
    }

    /// Stores the bounds that are given, and puts the store's bounds in force. On a full volume,
    /// it makes room before any batch can take what the reserve has freed.
    pub(crate) async fn adopt_bounds(&self, given: Bounds) -> Result<()> {
        let now = Timestamp::now();
        let clock = match serde_json::from_str(&self.catalog.clock().await?) {
            Ok(clock) => clock,
            Err(_) => Clock::last_seen_at(self.catalog.last_write().await?.unwrap_or(nanos(now))),
        };
        let held = self.held_bytes(now).await?;
        let space = self.space().await;
        let millis = |age: Duration| Bound::Given(age.as_millis().try_into().unwrap_or(u64::MAX));
        let size = given.max_size.map(|size| match size {
            MaxSize::Auto => Bound::Default,
            MaxSize::Bytes(bytes) => Bound::Given(bytes),
        });
        let before = self.catalog.bounds().await?;
        for (name, bound) in [
            (BoundName::Age, given.retention.map(millis)),
            (BoundName::CaptureAge, given.capture_retention.map(millis)),
            (BoundName::Size, size),
        ] {
            if let Some(bound) = bound.filter(|&bound| before.get(name) != Some(bound)) {
                self.catalog.set_bound(name, bound).await?;
            }
        }
        let is_large = space.is_some_and(|space| held / 11 > space.share(held) / 10);
        self.examine(is_large, now).await?;

        let stored = self.catalog.bounds().await?;
        let (_, captured) = self.catalog.capture_totals().await?;
        let allowance = space.map(|space| Allowance::new(space, held, captured));
        *self.limits.lock() = Limits { stored, allowance, clock, observed: None };
        self.announce_bounds();
        if let (Some(Bound::Given(bytes)), Some(space)) = (stored.size, space)
            && bytes > space.room(held)
        {
            tracing::warn!(
                "--max-size is {}, but the volume has room for only {}, after which nothing more \
                 is stored (lower it, or pass --max-size auto)",
                ByteSize(bytes),
                ByteSize(space.room(held))
            );
        }
        if self.disk.was_full
            && let Err(error) = self.make_room().await
        {
            tracing::warn!("cannot make room on the full volume: {error}");
        }
        Ok(())
    }

    /// Gives its default to each bound that has none, unless the store holds clearly more. Such a
    /// store was kept under flags that an earlier release did not record.
    async fn examine(&self, is_large: bool, now: Timestamp) -> Result<()> {
        let stored = self.catalog.bounds().await?;
        let is_past = |time: Option<i64>, age: Duration| {
            time.is_some_and(|time| time < nanos(ago(now, age.saturating_add(DAY))))
        };
        let oldest = self.catalog.oldest(i64::MIN).await?.first().map(|oldest| oldest.last_time);
        let capture = self.catalog.oldest_finished_capture().await?.map(|(_, created)| created);
        let has_age = matches!(stored.age, Some(Bound::Given(_)));
        let age = if has_age { age_of(stored.age, DEFAULT_AGE) } else { DEFAULT_AGE };
        for (name, is_over) in [
            (BoundName::Age, is_past(oldest, DEFAULT_AGE)),
            (BoundName::CaptureAge, is_past(capture, age)),
            (BoundName::Size, is_large),
        ] {
            let bound = if is_over { Bound::Undecided } else { Bound::Default };
            match stored.get(name) {
                None => self.catalog.propose_bound(name, bound).await?,
                // A `--retention` that keeps all captures decides for them too.
                Some(Bound::Undecided) if name == BoundName::CaptureAge && has_age && !is_over => {
                    self.catalog.set_bound(name, bound).await?;
                }
                Some(_) => {}
            }
        }
        Ok(())
    }

    /// Takes up what another collector has been given, and what has become of the volume.
    pub(super) async fn refresh_bounds(&self, held: u64) -> Result<()> {
        let stored = self.catalog.bounds().await?;
        let space = self.space().await;
        let before = {
            let mut limits = self.limits.lock();
            if let Some((allowance, space)) = limits.allowance.zip(space) {
                limits.allowance = Some(allowance.follow(space, held));
            }
            std::mem::replace(&mut limits.stored, stored)
        };
        if before != stored {
            self.announce_bounds();
        }
        Ok(())
    }

    fn announce_bounds(&self) {
        let stored = self.limits.lock().stored;
        let bytes = self.retention().bytes;
        let age = age_of(stored.age, DEFAULT_AGE);
        let size = match (bytes, stored.size) {
            (u64::MAX, _) => "any size".to_owned(),
            (_, Some(Bound::Default)) => format!("{}, which follows the volume", ByteSize(bytes)),
            _ => ByteSize(bytes).to_string(),
        };
        tracing::info!(
            "the store keeps profiles for {} and captures for {}, up to {size}",
            in_words(age),
            in_words(age_of(stored.capture_age, age))
        );
        self.warn_of_undecided_bounds();
    }

    pub(super) fn warn_of_undecided_bounds(&self) {
        let stored = self.limits.lock().stored;
        let is_undecided = |name: &BoundName| stored.get(*name) == Some(Bound::Undecided);
        let undecided = Vec::from_iter(BoundName::iter().filter(is_undecided));
        self.metrics.undecided_bounds.set(undecided.len() as i64);
        for flag in undecided {
            tracing::warn!(
                "the store holds more than the default of --{flag} allows, so that bound deletes \
                 nothing (pass --{flag} once, and the store remembers it)"
            );
        }
    }

    pub(super) async fn save_clock(&self) -> Result<()> {
        let clock =
            serde_json::to_string(&self.limits.lock().clock).expect("a clock is only numbers");
        self.catalog.save_clock(&clock).await
    }

    async fn space(&self) -> Option<Space> {
        let directory = self.disk.objects.clone()?;
        tokio::task::spawn_blocking(move || Space::at(&directory)).await.ok()?
    }
}

fn in_words(age: Duration) -> String {
    match jiff::SignedDuration::try_from(age) {
        Err(_) => "ever".to_owned(),
        Ok(_) if age >= DAY && age.as_secs().is_multiple_of(DAY.as_secs()) => {
            format!("{}d", age.as_secs() / DAY.as_secs())
        }
        Ok(age) => format!("{age:#}"),
    }
}
