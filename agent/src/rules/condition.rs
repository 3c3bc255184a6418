//! A rule's `when`, and whether a container's counters meet it.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use pilotlight_profile::waits::Wait;

use crate::usage::Cpu;

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub(super) enum Measure {
    /// Of the periods in which it ran, the share in which it was held back.
    Throttling,
    /// Its CPU time, against its limit.
    #[strum(to_string = "cpu")]
    CpuShare,
    #[strum(to_string = "cpu")]
    Cores,
    /// Its working set, against its limit.
    Memory,
    /// The bytes a minute by which its memory grows, page cache aside.
    Growth,
    /// How many of its threads are in waits of one class, or else of any but `idle` and `sleep`.
    Waits(Option<Wait>),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Condition {
    pub(super) measure: Measure,
    pub(super) above: f64,
}

impl Measure {
    /// The level between two readings. `None` where there is no limit to measure against.
    pub(super) fn of_cpu(self, before: &Cpu, after: &Cpu, elapsed: Duration) -> Option<f64> {
        let grown = |of: fn(&Cpu) -> u64| of(after).saturating_sub(of(before)) as f64;
        let cores = grown(|cpu| cpu.used_micros) / elapsed.as_micros().max(1) as f64;
        match self {
            Self::Throttling => {
                Some(grown(|cpu| cpu.throttled_periods) / grown(|cpu| cpu.periods).max(1.0))
            }
            Self::CpuShare => after.limit_cores.map(|limit| cores / limit),
            Self::Cores => Some(cores),
            Self::Memory | Self::Growth | Self::Waits(_) => None,
        }
    }

    pub(super) fn spelled(self, level: f64) -> String {
        let percent = (level * 1000.0).round() / 10.0;
        match self {
            Self::Throttling => format!("{percent}% of periods"),
            Self::CpuShare | Self::Memory => format!("{percent}% of the limit"),
            Self::Growth => format!("{:.1} MiB a minute", level / f64::from(1 << 20)),
            Self::Waits(_) => format!("{} threads", (level * 100.0).round() / 100.0),
            Self::Cores => format!("{} cores", (level * 1000.0).round() / 1000.0),
        }
    }
}

impl FromStr for Condition {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let unknown = || {
            format!(
                "{text:?} is not a condition \
                 (write throttling > 25%, cpu > 90%, cpu > 1.5 cores, cpu > 500m, memory > 90%, \
                 memory growing, waits > 2 or lock waits > 0.5)"
            )
        };
        let plain: String = text.to_lowercase().split_whitespace().collect();
        if plain == "memorygrowing" {
            return Ok(Self { measure: Measure::Growth, above: 0.0 });
        }
        let (name, level) = plain.split_once('>').ok_or_else(unknown)?;
        let (number, unit) =
            level.split_at(level.trim_end_matches(|c: char| !c.is_ascii_digit()).len());
        let (measure, scale) = match (name, unit) {
            ("throttling", "%") => (Measure::Throttling, 100.0),
            ("cpu", "%") => (Measure::CpuShare, 100.0),
            ("cpu", "core" | "cores") => (Measure::Cores, 1.0),
            ("cpu", "m") => (Measure::Cores, 1000.0),
            ("memory", "%") => (Measure::Memory, 100.0),
            ("waits", "" | "thread" | "threads") => (Measure::Waits(None), 1.0),
            (_, "" | "thread" | "threads") => {
                let class = name.strip_suffix("waits").and_then(Wait::named).ok_or_else(unknown)?;
                (Measure::Waits(Some(class)), 1.0)
            }
            _ => return Err(unknown()),
        };
        let above =
            number.parse::<f64>().ok().filter(|&level| level >= 0.0).ok_or_else(unknown)? / scale;
        if !matches!(measure, Measure::Cores | Measure::Waits(_)) && above >= 1.0 {
            return Err(format!("{name} never stays above 100% (choose a lower level)"));
        }
        Ok(Self { measure, above })
    }
}

impl fmt::Display for Condition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.measure {
            Measure::Growth => f.write_str("memory is growing"),
            measure @ Measure::Waits(class) => {
                class.iter().try_for_each(|class| write!(f, "{class} "))?;
                write!(f, "waits are above {}", measure.spelled(self.above))
            }
            measure => write!(f, "{measure} is above {}", measure.spelled(self.above)),
        }
    }
}
