//! What a file says of how it was recorded.

use super::Result;
use super::chunk::{Chunk, Header};
use super::samples::{EXECUTION, LIVE_OBJECT, MALLOC, WALL_CLOCK};
use crate::time::parse_duration;

// What async-profiler takes for a setting of 0: see its wallClock.cpp and arguments.h.
const DEFAULT_CPU_NANOS: u64 = 10_000_000;
const DEFAULT_WALL_NANOS: u64 = 50_000_000;
const DEFAULT_ALLOC_BYTES: u64 = 524_287;

#[derive(Debug, Default)]
pub(crate) struct Settings {
    pub(crate) cpu_nanos: Option<u64>,
    pub(crate) wall_nanos: Option<u64>,
    /// The bytes allocated between two samples, on the heap and by `malloc`.
    pub(crate) alloc_bytes: Option<u64>,
    pub(crate) malloc_bytes: Option<u64>,
    pub(crate) has_wall: bool,
    pub(crate) has_live: bool,
    pub(crate) has_malloc: bool,
    /// CPU-time samples that the JVM took and could not write.
    pub(crate) lost_samples: u64,
}

impl Settings {
    pub(crate) fn read(mut bytes: &[u8]) -> Result<Self> {
        let mut settings = Self::default();
        let mut timer_is_wall = false;
        for header in Header::all(bytes)? {
            let chunk = Chunk::parse(bytes)?;
            for event in chunk.events() {
                let event = event?;
                let kind = chunk.name_of(event.class);
                settings.has_wall |= kind == WALL_CLOCK;
                settings.has_live |= kind == LIVE_OBJECT;
                settings.has_malloc |= kind == MALLOC;
                if kind == "jdk.CPUTimeSamplesLost" {
                    let lost = chunk.number(event.value(), &["lostSamples"])?;
                    settings.lost_samples = settings.lost_samples.saturating_add(lost);
                }
                if kind != "jdk.ActiveSetting" {
                    continue;
                }
                let text = |field| chunk.text(event.value(), &[field]);
                let of_samples = chunk.name_of(chunk.number(event.value(), &["id"])?) == EXECUTION;
                let value = text("value")?;
                let number = value.parse().ok();
                match &*text("name")? {
                    // The JDK writes `20 ms`, and async-profiler nanoseconds.
                    "period" if of_samples => {
                        let period = parse_duration(&value).unwrap_or_default();
                        let nanos = period.as_nanos().try_into().ok().filter(|&nanos| nanos > 0);
                        settings.cpu_nanos = nanos.or(settings.cpu_nanos);
                    }
                    "interval" if of_samples => settings.cpu_nanos = number,
                    "wall" => settings.wall_nanos = number,
                    "alloc" => settings.alloc_bytes = number,
                    "nativemem" => settings.malloc_bytes = number,
                    "event" => timer_is_wall |= value == "wall",
                    _ => {}
                }
            }
            bytes = &bytes[header.size..];
        }
        let or = |default| move |setting| if setting == 0 { default } else { setting };
        settings.has_wall |= timer_is_wall || settings.wall_nanos.is_some();
        settings.wall_nanos =
            settings.wall_nanos.or(settings.cpu_nanos).map(or(DEFAULT_WALL_NANOS));
        settings.cpu_nanos = match timer_is_wall {
            true => settings.wall_nanos,
            false => settings.cpu_nanos.map(or(DEFAULT_CPU_NANOS)),
        };
        settings.alloc_bytes = settings.alloc_bytes.map(or(DEFAULT_ALLOC_BYTES));
        Ok(settings)
    }
}
