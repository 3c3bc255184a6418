//! Each target's state, on stderr: as bars on a terminal, and elsewhere as a line for each change.

use std::cell::RefCell;
use std::time::Duration;

use indicatif::{MultiProgress, ProgressBar, ProgressDrawTarget, ProgressState, ProgressStyle};
use jiff::Timestamp;
use pilotlight_profile::text::printable;
use pilotlight_proto::v1::capture_target::State;
use pilotlight_proto::v1::{Capture, CaptureTarget};
use pilotlight_report::terminal::Shorten;

use crate::output;

/// So many bars fit on the smallest usual terminal. As targets end, others take their places.
const MAX_BARS: usize = 16;
const BAR_WIDTH: usize = 20;
const MAX_NAME_WIDTH: usize = 44;
const TICK: Duration = Duration::from_millis(200);

#[derive(Debug)]
pub(crate) struct Progress {
    /// `None` unless stderr is a terminal.
    terminal: Option<MultiProgress>,
    /// Each target's last state, and its bar.
    rows: RefCell<Vec<(State, Option<ProgressBar>)>>,
    /// Counts the targets that have no bar.
    rest: RefCell<Option<ProgressBar>>,
}

impl Progress {
    pub(crate) fn new() -> Self {
        let stderr = ProgressDrawTarget::stderr();
        let terminal = (!stderr.is_hidden()).then(|| MultiProgress::with_draw_target(stderr));
        Self { terminal, rows: RefCell::default(), rest: RefCell::default() }
    }

    pub(crate) fn note(&self, message: &str) {
        self.above_bars(|| output::note(message));
    }

    pub(crate) fn show(&self, capture: &Capture) {
        let mut rows = self.rows.borrow_mut();
        rows.resize(capture.targets.len(), (State::Unspecified, None));
        let widths = capture.targets.iter().map(|target| name(target).chars().count());
        let width = widths.max().unwrap_or(0).min(MAX_NAME_WIDTH);
        let (mut lines, mut running) = (Vec::new(), 0);
        for (target, (shown, bar)) in capture.targets.iter().zip(rows.iter_mut()) {
            let state = target.state();
            if std::mem::replace(shown, state) != state {
                bar.take_if(|_| state.is_settled()).inspect(|bar| self.remove(bar));
                bar.iter().for_each(|bar| restyle(bar, capture, target));
                let begins = state == State::Sampling && !capture.is_of_the_past();
                if state.is_settled() || (self.terminal.is_none() && begins) {
                    lines.extend(describe(target));
                }
            }
            running += usize::from(!state.is_settled());
            if let Some(terminal) = &self.terminal
                && !state.is_settled()
                && running <= MAX_BARS
                && bar.is_none()
            {
                let name = Shorten::Middle.apply(&name(target), width);
                let new = ProgressBar::hidden().with_prefix(format!("{name:width$}"));
                restyle(&new, capture, target);
                bar.insert(terminal.add(new)).enable_steady_tick(TICK);
            }
        }
        self.count_rest(running.saturating_sub(MAX_BARS));
        if !lines.is_empty() {
            self.above_bars(|| lines.iter().for_each(|line| output::say(line)));
        }
    }

    fn count_rest(&self, count: usize) {
        let mut rest = self.rest.borrow_mut();
        rest.take().inspect(|bar| self.remove(bar));
        if let Some(terminal) = self.terminal.as_ref().filter(|_| count > 0) {
            let line = ProgressBar::hidden().with_style(style("{msg}"));
            rest.insert(terminal.add(line)).set_message(format!("and {count} more"));
        }
    }

    fn remove(&self, bar: &ProgressBar) {
        bar.finish_and_clear();
        self.terminal.iter().for_each(|terminal| terminal.remove(bar));
    }

    fn above_bars(&self, print: impl FnOnce()) {
        match &self.terminal {
            Some(terminal) => terminal.suspend(print),
            None => print(),
        }
    }
}

fn style(template: &str) -> ProgressStyle {
    ProgressStyle::with_template(template).expect("the templates are fixed")
}

fn restyle(bar: &ProgressBar, capture: &Capture, target: &CaptureTarget) {
    if target.state() != State::Sampling || capture.is_of_the_past() {
        bar.set_style(style("{prefix}  {wide_msg}"));
        let pending = target.state() == State::Pending;
        return bar.set_message(if pending { "waiting for its agent" } else { "finishing" });
    }
    let whole = Duration::from_nanos(capture.duration_nanos).as_secs_f64();
    // The node's clock may differ from ours, so it is believed only within the duration.
    let since = (Timestamp::now().as_nanosecond() - i128::from(target.started_unix_nanos)) as f64;
    let before = Some(since / 1e9).filter(|since| (0.0..whole).contains(since)).unwrap_or(0.0);
    let clock = move |state: &ProgressState, out: &mut dyn std::fmt::Write| {
        let done = (before + state.elapsed().as_secs_f64()).min(whole);
        let filled = "=".repeat((done / whole * BAR_WIDTH as f64) as usize);
        _ = write!(out, "[{filled:BAR_WIDTH$}] {done:.0}/{whole}s");
    };
    bar.reset_elapsed();
    bar.set_style(style("{prefix}  {clock}").with_key("clock", clock));
}

/// `NAMESPACE/POD/CONTAINER`, or `NODE/CONTAINER` outside Kubernetes.
pub(crate) fn name(target: &CaptureTarget) -> String {
    let CaptureTarget { node, namespace, pod, container, .. } = target;
    let owner = if pod.is_empty() { node.clone() } else { format!("{namespace}/{pod}") };
    printable(format!("{owner}/{container}").trim_start_matches('/')).into_owned()
}

fn describe(target: &CaptureTarget) -> Vec<String> {
    let state = match target.state() {
        State::Done => "done",
        State::Partial => "partial",
        State::Failed => "failed",
        _ => return vec![format!("{}: sampling", name(target))],
    };
    let profiles = target.results.iter().filter(|result| result.error.is_empty());
    let profiles = profiles
        .map(|result| format!("{} {} samples by {}", result.samples, result.event, result.engine));
    let mut first = Vec::from_iter([state.to_owned()].into_iter().chain(profiles)).join(", ");
    if !target.message.is_empty() {
        first = format!("{first}: {}", target.message);
    }
    let errors = target.results.iter().filter(|result| !target.message.contains(&result.error));
    let errors = errors.map(|result| format!("no {}: {}", result.event, result.error));
    let lines = [first].into_iter().chain(errors).chain(target.notes.iter().cloned());
    lines.map(|line| format!("{}: {}", name(target), printable(&line))).collect()
}
