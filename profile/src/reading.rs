//! Which stored data an answer was read from.

use jiff::Timestamp;
use pilotlight_proto::v1;

use crate::ProfileType;
use crate::price::{self, GIB, Price};
use crate::time::{TimeRange, nanos, timestamp};

/// What a profile or a timeline was read from. Every rate is worked out from this.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Reading {
    /// As it was typed. Empty for a file or a capture.
    pub selector: String,
    pub asked: Option<TimeRange>,
    /// Stored intervals are read whole, so this can differ from what was asked.
    pub range: Option<TimeRange>,
    /// `None` if nothing was recorded, or what was does not say how long it took.
    pub recorded_seconds: Option<f64>,
    /// How many pods ran at one time, on average, where they were told apart.
    pub pods: Option<f64>,
    /// Whether stored data that is damaged was left out.
    pub is_partial: bool,
    pub skips_warm_up: bool,
    /// Whether stacks have only the application's functions, which were given the rest.
    pub is_own_code: bool,
    /// Only stored CPU time and resident memory have one.
    pub price: Option<Price>,
}

impl Reading {
    /// Of a profile that was recorded from `from` to `to` without a pause.
    pub fn of_span(from: Timestamp, to: Timestamp) -> Self {
        let seconds = to.duration_since(from).as_secs_f64();
        let recorded_seconds = Some(seconds).filter(|&seconds| seconds > 0.0);
        Self { range: Some(TimeRange { from, to }), recorded_seconds, ..Self::default() }
    }

    pub fn from_message(message: v1::Reading, selector: String) -> Self {
        let [from, to] = [message.from_unix_nanos, message.to_unix_nanos].map(timestamp);
        let recorded_seconds = Some(message.recorded_seconds).filter(|&seconds| seconds > 0.0);
        let (is_partial, price) = (message.partial, message.price);
        Self { selector, recorded_seconds, is_partial, price, ..Self::of_span(from, to) }
    }

    pub fn to_message(&self) -> v1::Reading {
        v1::Reading {
            from_unix_nanos: self.range.map_or(0, |range| nanos(range.from)),
            to_unix_nanos: self.range.map_or(0, |range| nanos(range.to)),
            recorded_seconds: self.recorded_seconds.unwrap_or(0.0),
            partial: self.is_partial,
            price: self.price.clone(),
        }
    }

    /// A value for each recorded second. A level has no rate.
    pub fn rate(&self, profile_type: &ProfileType, value: u128) -> Option<f64> {
        let seconds = self.recorded_seconds.filter(|_| !profile_type.is_level())?;
        Some(value as f64 / seconds)
    }

    /// What a value costs in a month that is like the recorded time.
    pub fn monthly_cost(&self, profile_type: &ProfileType, value: u128) -> Option<f64> {
        let amount = match profile_type.is_level() {
            true => value as f64 / GIB,
            false => self.rate(profile_type, value)? / 1e9,
        };
        Some(price::monthly_cost(self.price.as_ref()?, amount))
    }
}
