//! Takes a capture of what has already happened, from the flight recorder.

use std::ops::Range;
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use pilotlight_profile::{ProfileType, time};
use pilotlight_proto::capture::{self, Cause, Event};
use pilotlight_proto::v1::{Delivery, Fault, Order};

use super::{Engine, encode, profile};
use crate::capture::supervisor::{Run, failed, hand_in};
use crate::capture::{Key, Node, containers};
use crate::clock;
use crate::discovery::Listed;
use crate::recorder::Replay;

/// A capture counts as whole if it lacks no more than this of the time that was asked for.
const TOLERANCE: SignedDuration = SignedDuration::from_millis(500);

pub(in crate::capture) struct Past {
    events: Vec<Event>,
    window: Range<Timestamp>,
}

impl Engine for Past {
    type Target = Listed;

    fn for_order(order: &Order) -> Option<Self> {
        let event = |name: &String| {
            Event::named(name).filter(|it| matches!(it, Event::Cpu | Event::OffCpu))
        };
        let ago = Duration::from_nanos(order.age_nanos.saturating_add(order.ago_nanos));
        let end = clock::now().checked_sub(ago).ok()?;
        let start = end.checked_sub(Duration::from_nanos(order.last_nanos)).ok()?;
        Some(Self {
            events: order.events.iter().map(event).collect::<Option<_>>()?,
            window: start..end,
        })
    }

    fn takes_time(&self) -> bool {
        false
    }

    fn find(node: &Node, id: &str) -> Result<Listed, Fault> {
        containers::find(&node.listing.borrow(), id)
    }

    async fn record(&self, run: &Run<'_>, targets: Vec<(Key, Listed)>) {
        let Range { start, end } = self.window;
        let node = run.node;
        // This also brings the waits that began in the window, and have ended since or go on.
        node.catch_up(clock::now()).await;
        let cgroups = targets.iter().map(|(_, listed)| listed.cgroup).collect();
        let mut replays = node.recorder.replay(cgroups, start, end).await.unwrap_or_default();
        for (key, listed) in targets {
            let delivery = match replays.remove(&listed.cgroup) {
                Some(replay) => self.deliver(&replay, node),
                None => failed(
                    Cause::Late.fault(format!("the flight recorder has none of that time ({WHY})")),
                ),
            };
            hand_in(node, key, delivery).await;
        }
    }
}

const WHY: &str =
    "the agent has just started, or the node has too many samples to keep for so long";

impl Past {
    fn deliver(&self, replay: &Replay, node: &Node) -> Delivery {
        let of_event = |&event: &Event| {
            let block = match event {
                Event::OffCpu if !node.recorder.has_waits => {
                    Err("this agent keeps no waits (drop its --no-waits, or else see its log)"
                        .into())
                }
                _ => encode(&replay.profile(ProfileType::named(event.name()))),
            };
            profile(event.name(), capture::Engine::Ebpf.name(), block)
        };
        let (start, end) = (replay.timeline.start, replay.timeline.end);
        let [asked, found] =
            [self.window.end.duration_since(self.window.start), end.duration_since(start)];
        let fault = (asked - found > TOLERANCE).then(|| {
            let [asked, found] = [asked, found].map(|time| time.as_secs_f64());
            Cause::Late
                .fault(format!("the flight recorder has {found:.0} of the {asked:.0} s ({WHY})"))
        });
        let mut delivery = Delivery {
            fault,
            started_unix_nanos: time::nanos(start),
            ended_unix_nanos: time::nanos(end),
            profiles: self.events.iter().map(of_event).collect(),
            ..Delivery::default()
        };
        super::attach(&replay.timeline, &mut delivery);
        delivery
    }
}
