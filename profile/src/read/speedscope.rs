//! speedscope's JSON, which py-spy, rbspy and dotnet-trace write.

use serde::Deserialize;

use super::json::invalid;
use super::names::kind_of;
use super::{Contents, Kind, Limits, Result, check_depth};
use crate::table::IndexMap;
use crate::{Block, Frame, FrameId, ProfileType, Sample, Slice, StackId, Stacks};

#[derive(Deserialize)]
pub(super) struct File {
    shared: Shared,
    /// Usually one for each thread.
    profiles: Vec<Thread>,
}

#[derive(Deserialize)]
struct Shared {
    frames: Vec<SharedFrame>,
}

#[derive(Deserialize)]
struct SharedFrame {
    name: String,
    file: Option<String>,
    line: Option<i64>,
}

/// A profile of either kind: it has samples with their weights, or events.
#[derive(Deserialize)]
struct Thread {
    #[serde(default)]
    name: String,
    unit: Unit,
    /// Indexes of frames, from the root.
    #[serde(default)]
    samples: Vec<Vec<u32>>,
    #[serde(default)]
    weights: Vec<f64>,
    #[serde(default)]
    events: Vec<Event>,
}

#[derive(Deserialize)]
struct Event {
    r#type: Edge,
    at: f64,
    frame: u32,
}

#[derive(Deserialize)]
enum Edge {
    #[serde(rename = "O")]
    Open,
    #[serde(rename = "C")]
    Close,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Unit {
    None,
    Bytes,
    Nanoseconds,
    Microseconds,
    Milliseconds,
    Seconds,
}

impl Unit {
    /// The name and unit of the type, and how many of that unit make one of this.
    fn measure(self) -> ((&'static str, &'static str), f64) {
        const TIME: (&str, &str) = ("time", "nanoseconds");
        match self {
            Self::None => (("samples", "count"), 1.0),
            Self::Bytes => (("space", "bytes"), 1.0),
            Self::Nanoseconds => (TIME, 1.0),
            Self::Microseconds => (TIME, 1e3),
            Self::Milliseconds => (TIME, 1e6),
            Self::Seconds => (TIME, 1e9),
        }
    }
}

type Weights = IndexMap<StackId, f64>;

pub(super) fn read(file: File, limits: Limits) -> Result<Contents> {
    limits.check_rows(file.shared.frames.len(), "frames")?;
    let mut stacks = Stacks::default();
    let intern = |frame: &SharedFrame| {
        let file = frame.file.as_deref().unwrap_or_default();
        let line = frame.line.and_then(|line| line.try_into().ok()).unwrap_or(0);
        let kind = kind_of("", file);
        stacks.frame(&Frame { function: &frame.name, file, line, kind, ..Frame::default() })
    };
    let frames: Vec<FrameId> = file.shared.frames.iter().map(intern).collect();

    let mut types = IndexMap::<_, Weights>::default();
    for thread in &file.profiles {
        let mut root = StackId::ROOT;
        if file.profiles.len() > 1 {
            root = stacks.push_frame(root, &Frame::process(&thread.name));
        }
        let (measured, scale) = thread.unit.measure();
        let weights = types.entry(measured).or_default();
        let mut reader = Reader { stacks: &mut stacks, frames: &frames, weights, scale, limits };
        reader.add_samples(thread, root)?;
        reader.add_events(&thread.events, root)?;
    }
    if types.is_empty() {
        return Err(invalid("`profiles` is empty"));
    }
    let slice = |((name, unit), weights): ((&str, &str), Weights)| {
        let sample = |(stack, weight): (StackId, f64)| {
            let value = weight.round() as u64;
            Sample::new(stack, if unit == "count" { value } else { 0 }, value.into())
        };
        let profile_type = ProfileType { name: name.into(), unit: unit.into() };
        Slice::timeless(profile_type, 0, weights.into_iter().map(sample).collect())
    };
    let slices = types.into_iter().map(slice).collect();
    Ok(Contents::new(Kind::Speedscope, Block { stacks, slices }))
}

struct Reader<'a> {
    stacks: &'a mut Stacks,
    frames: &'a [FrameId],
    weights: &'a mut Weights,
    scale: f64,
    limits: Limits,
}

impl Reader<'_> {
    fn add_samples(&mut self, thread: &Thread, root: StackId) -> Result<()> {
        if thread.samples.len() != thread.weights.len() {
            return Err(invalid("`samples` and `weights` differ in length"));
        }
        for (sample, &weight) in thread.samples.iter().zip(&thread.weights) {
            check_depth(sample.len() + 1)?;
            let stack = sample.iter().try_fold(root, |caller, &frame| self.call(caller, frame))?;
            self.add(stack, weight)?;
        }
        Ok(())
    }

    fn add_events(&mut self, events: &[Event], root: StackId) -> Result<()> {
        let mut open: Vec<(u32, StackId)> = Vec::new();
        let mut last_time = 0.0;
        for event in events {
            let running = open.last().map(|&(_, stack)| stack);
            if let Some(stack) = running {
                self.add(stack, event.at - last_time)?;
            }
            last_time = event.at;
            match event.r#type {
                Edge::Open => {
                    open.push((event.frame, self.call(running.unwrap_or(root), event.frame)?));
                    check_depth(open.len() + 1)?;
                }
                Edge::Close => {
                    if open.pop().is_none_or(|(frame, _)| frame != event.frame) {
                        return Err(invalid("an event closes a frame that is not the last open"));
                    }
                }
            }
        }
        if open.is_empty() { Ok(()) } else { Err(invalid("a frame is never closed")) }
    }

    fn call(&mut self, caller: StackId, frame: u32) -> Result<StackId> {
        let frame = self.frames.get(frame as usize);
        let frame = frame.ok_or_else(|| invalid("a frame's index is out of range"))?;
        self.limits.check_rows(self.stacks.stack_count(), "stacks")?;
        Ok(self.stacks.push(caller, *frame))
    }

    fn add(&mut self, stack: StackId, weight: f64) -> Result<()> {
        if weight < 0.0 {
            return Err(invalid("a weight is negative, or events are out of order"));
        } else if weight > 0.0 {
            *self.weights.entry(stack).or_default() += weight * self.scale;
        }
        self.limits.check_rows(self.weights.len(), "values")
    }
}
