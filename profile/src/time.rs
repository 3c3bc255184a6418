//! Durations and times as people type them.

use std::time::Duration;

use jiff::{SignedDuration, Span, SpanRelativeTo, Timestamp};

/// A bare number from here up is Unix seconds (March 1973), and below it seconds ago.
const FIRST_UNIX_SECONDS: u64 = 100_000_000;

#[derive(Debug, thiserror::Error)]
pub enum TimeError {
    #[error("{0:?} is not a duration (write it like 30s, 15m, 1h30m or 7d)")]
    Duration(String),
    #[error(
        "{0:?} is not a time (write a duration ago like 15m, `now`, \
         RFC 3339 with its zone like 2026-01-31T09:00:00Z, or Unix seconds)"
    )]
    Time(String),
    #[error("the range is backwards: from is {from:.0} and to is {to:.0} (swap them)")]
    Backwards { from: Timestamp, to: Timestamp },
}

/// Reads `30s`, `15m`, `1h30m` or `7d`. A bare number is seconds.
pub fn parse_duration(text: &str) -> Result<Duration, TimeError> {
    let lower = text.trim().to_ascii_lowercase();
    let duration = match lower.parse::<f64>() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        Err(_) => (lower.parse::<Span>())
            .and_then(|span| span.to_duration(SpanRelativeTo::days_are_24_hours()))
            .and_then(Duration::try_from)
            .ok(),
    };
    duration.ok_or_else(|| TimeError::Duration(text.to_owned()))
}

/// Reads a duration ago, `now`, RFC 3339 or Unix seconds.
fn parse_time(text: &str, now: Timestamp) -> Option<Timestamp> {
    let lower = text.trim().to_ascii_lowercase();
    if lower == "now" {
        return Some(now);
    }
    if let Ok(time) = text.trim().parse() {
        return Some(time);
    }
    let ago = lower.strip_prefix("now-").or(lower.strip_suffix("ago")).unwrap_or(&lower);
    let duration = parse_duration(ago).ok()?;
    if lower.parse::<f64>().is_err() || duration.as_secs() < FIRST_UNIX_SECONDS {
        return now.checked_sub(duration).ok();
    }
    Timestamp::from_duration(SignedDuration::try_from(duration).ok()?).ok()
}

/// From one time up to, but not including, another.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TimeRange {
    pub from: Timestamp,
    pub to: Timestamp,
}

impl TimeRange {
    /// Reads both ends. An empty `from` is 15 minutes ago, and an empty `to` is now.
    pub fn parse(from: &str, to: &str, now: Timestamp) -> Result<Self, TimeError> {
        let resolve = |text: &str, default| {
            let text = if text.trim().is_empty() { default } else { text };
            parse_time(text, now).ok_or_else(|| TimeError::Time(text.into()))
        };
        let (from, to) = (resolve(from, "15m")?, resolve(to, "now")?);
        if from > to { Err(TimeError::Backwards { from, to }) } else { Ok(Self { from, to }) }
    }
}

/// A time as compacted blocks and the catalog keep it, clamped to the years 1678 to 2261.
pub fn nanos(time: Timestamp) -> i64 {
    time.as_nanosecond().clamp(i64::MIN.into(), i64::MAX.into()) as i64
}

/// The inverse of [`nanos`].
pub fn timestamp(nanos: i64) -> Timestamp {
    Timestamp::from_nanosecond(nanos.into()).expect("every i64 is in jiff's range")
}

#[cfg(test)]
mod tests {
    use super::*;

    const NOW: i64 = 1_700_000_000;

    fn at(second: i64) -> Timestamp {
        Timestamp::from_second(second).unwrap()
    }

    /// Each way of writing a time is read, whatever its spacing and case.
    #[test]
    fn times_are_read_as_people_type_them() {
        let from = |text| TimeRange::parse(text, "", at(NOW)).map(|r| NOW - r.from.as_second());
        let quarter_hours =
            ["", "15m", " 15M ", "900", "15 min", "now-15m", "15m ago", "1699999100"];
        for text in quarter_hours.into_iter().chain(["2023-11-14t22:58:20+01:00"]) {
            assert_eq!(from(text).unwrap(), 900, "{text:?}");
        }
        assert_eq!(
            [from("Now"), from("1h30m"), from("7d")].map(Result::unwrap),
            [0, 5400, 604_800]
        );
        for text in
            ["soon", "-5", "nan", "1e99", "2023-11-14", "2023-11-14T10:00:00", "1699999100000"]
        {
            assert!(matches!(from(text), Err(TimeError::Time(_))), "{text:?}");
        }
        assert!(matches!(from("1800000000"), Err(TimeError::Backwards { .. })));
    }
}
