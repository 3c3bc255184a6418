//! Keeps a warning that repeats from flooding the log.

use std::collections::HashMap;
use std::fmt::{self, Write};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use tracing::callsite::Identifier;
use tracing::field::Field;
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::Layer;
use tracing_subscriber::layer::Context;

const WINDOW: Duration = Duration::from_secs(60);
/// Different lines that one place in the code may log in a window.
const MAX_LINES: usize = 10;

/// Lets each warning or error through once in a window, and then says how many it left out.
pub(crate) struct LogLimit {
    length: Duration,
    /// Any thread logs.
    windows: Arc<Mutex<HashMap<Identifier, Window>>>,
}

struct Window {
    ends: Instant,
    logged: Vec<String>,
    left_out: u64,
}

impl Default for LogLimit {
    fn default() -> Self {
        Self { length: WINDOW, windows: Arc::default() }
    }
}

impl<S: Subscriber> Layer<S> for LogLimit {
    fn event_enabled(&self, event: &Event<'_>, _: Context<'_, S>) -> bool {
        let metadata = event.metadata();
        if *metadata.level() > Level::WARN || metadata.fields().field("left_out").is_some() {
            return true;
        }
        let (line, now) = (line(event), Instant::now());
        let fresh = || Window { ends: now + self.length, logged: Vec::new(), left_out: 0 };
        let mut windows = self.windows.lock().unwrap_or_else(PoisonError::into_inner);
        let window = windows.entry(metadata.callsite()).or_insert_with(fresh);
        if now >= window.ends {
            *window = Window { left_out: window.left_out, ..fresh() };
        }
        if window.logged.len() < MAX_LINES && !window.logged.contains(&line) {
            window.logged.push(line);
            return true;
        }
        window.left_out += 1;
        // With no thread to tell of it later, the line is better logged than lost.
        if window.left_out == 1 && !self.tell_later(metadata.callsite(), window.ends - now, line) {
            window.left_out = 0;
        }
        window.left_out == 0
    }
}

impl LogLimit {
    fn tell_later(&self, place: Identifier, wait: Duration, example: String) -> bool {
        let windows = self.windows.clone();
        let tell = move || {
            thread::sleep(wait);
            let mut windows = windows.lock().unwrap_or_else(PoisonError::into_inner);
            let left_out =
                windows.get_mut(&place).map(|window| std::mem::take(&mut window.left_out));
            drop(windows);
            tracing::warn!(left_out, "more lines like this were left out: {example}");
        };
        thread::Builder::new().name("log-limit".into()).spawn(tell).is_ok()
    }
}

fn line(event: &Event<'_>) -> String {
    let mut line = String::new();
    event.record(&mut |field: &Field, value: &dyn fmt::Debug| match field.name() {
        "message" => line.insert_str(0, &format!("{value:?}")),
        name => _ = write!(line, " {name}={value:?}"),
    });
    line
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use tracing_subscriber::prelude::*;

    use super::*;

    struct Lines(mpsc::Sender<String>);

    impl<S: Subscriber> Layer<S> for Lines {
        fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
            _ = self.0.send(line(event));
        }
    }

    /// Of a flood, ten different lines are logged and the rest are counted; the next window is new.
    #[test]
    fn flood_is_cut_and_counted() {
        let (sender, lines) = mpsc::channel();
        let limit = LogLimit { length: Duration::from_secs(2), ..LogLimit::default() };
        tracing_subscriber::registry().with(limit).with(Lines(sender)).init();
        let warn = |disk: u32| tracing::warn!(disk, "full");
        (0..100).for_each(|number| warn(number / 2));
        (0..2).for_each(|_| tracing::info!("fine"));

        let mut expected: Vec<_> = (0..10).map(|disk| format!("full disk={disk}")).collect();
        expected.extend(["fine".into(), "fine".into()]);
        expected.push("more lines like this were left out: full disk=0 left_out=90".into());
        let next = || lines.recv_timeout(Duration::from_secs(60)).unwrap();
        assert_eq!(expected.iter().map(|_| next()).collect::<Vec<_>>(), expected);
        warn(0);
        assert_eq!(next(), "full disk=0");
    }
}
