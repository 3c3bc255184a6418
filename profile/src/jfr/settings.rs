//! What a file says of how it was recorded.

use super::Result;
use super::chunk::{Chunk, Header};
use super::samples::{EXECUTION, WALL_CLOCK};
use crate::time::parse_duration;

#[derive(Debug, Default)]
pub(crate) struct Settings {
    pub(crate) cpu_nanos: Option<u64>,
    pub(crate) wall_nanos: Option<u64>,
    pub(crate) has_wall: bool,
}

impl Settings {
    pub(crate) fn read(mut bytes: &[u8]) -> Result<Self> {
        let mut settings = Self::default();
        for header in Header::all(bytes)? {
            let chunk = Chunk::parse(bytes)?;
            for event in chunk.events() {
                let event = event?;
                settings.has_wall |= chunk.name_of(event.class) == WALL_CLOCK;
                if chunk.name_of(event.class) != "jdk.ActiveSetting" {
                    continue;
                }
                let text = |field| chunk.text(event.value(), &[field]);
                let of_samples = chunk.name_of(chunk.number(event.value(), &["id"])?) == EXECUTION;
                let value = text("value")?;
                // The JDK writes `20 ms`, and async-profiler nanoseconds, with 0 for its default.
                let nanos = value.parse().ok().or_else(|| {
                    parse_duration(&value).ok().and_then(|it| it.as_nanos().try_into().ok())
                });
                let nanos = nanos.filter(|&nanos| nanos > 0);
                match &*text("name")? {
                    "period" | "interval" if of_samples => {
                        settings.cpu_nanos = nanos.or(settings.cpu_nanos);
                    }
                    "wall" if nanos.is_some() => {
                        (settings.has_wall, settings.wall_nanos) = (true, nanos);
                    }
                    "event" => settings.has_wall |= value == "wall",
                    _ => {}
                }
            }
            bytes = &bytes[header.size..];
        }
        settings.wall_nanos = settings.wall_nanos.or(settings.cpu_nanos);
        Ok(settings)
    }
}
