//! Checks a request for a capture against the limits, and fills in its defaults.

use std::ops::RangeInclusive;
use std::time::Duration;

use pilotlight_profile::LabelSelector;
use pilotlight_profile::text::printable;
use pilotlight_profile::time::parse_duration;
use pilotlight_proto::capture::{
    ALL_NAMESPACES, Engine, Event, LAST_FAULT, MAX_BUDGET_PERCENT, MAX_FREQUENCY,
};
use pilotlight_proto::go::{self, Component, GoEvent};
use pilotlight_proto::v1::{StartCaptureRequest, StartGoCaptureRequest};

use crate::working_sets::RESIDENT;

pub(super) const MAX_TARGETS: usize = 500;
const DURATIONS: RangeInclusive<Duration> = Duration::from_secs(1)..=Duration::from_secs(600);
/// How far back a node's flight recorder reaches.
const MAX_LOOK_BACK: Duration = Duration::from_secs(300);
const MAX_NAME_BYTES: usize = 253;
const MAX_TEXT_BYTES: usize = 2048;
/// In all of a request, so that a page of captures fits in a gRPC message.
const MAX_POD_AND_NODE_BYTES: usize = 12 << 10;

/// A request for a capture that has passed the checks.
#[derive(Debug)]
pub(super) struct Request {
    /// Tidied, and with its defaults.
    pub(super) fields: StartCaptureRequest,
    pub(super) selector: LabelSelector,
    /// The length of time that its profiles are of.
    pub(super) duration: Duration,
    pub(super) look_back: LookBack,
    pub(super) go: Option<Go>,
}

/// How far a capture reaches into the flight recorder.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct LookBack {
    pub(super) last: Duration,
    pub(super) ago: Duration,
    /// Nothing is sampled for it.
    is_alone: bool,
}

impl LookBack {
    fn check(asked: &StartCaptureRequest, engine: Engine) -> Result<Self, String> {
        let parse = |text: &str| {
            let given = Some(word(text, "")).filter(|text| !text.is_empty());
            given.map(|text| parse_duration(&text)).transpose().map_err(|error| error.to_string())
        };
        let ago = parse(&asked.ago)?.unwrap_or_default();
        let Some(last) = parse(&asked.last)? else {
            let alone = "ago says when the time to look back on ended (give its length as last)";
            return if ago.is_zero() { Ok(Self::default()) } else { Err(alone.into()) };
        };
        let is_alone = parse(&asked.duration)?.is_none_or(|duration| duration.is_zero());
        let mistake = if last < *DURATIONS.start() {
            "last must be at least 1s"
        } else if last.saturating_add(ago) > MAX_LOOK_BACK {
            "nodes keep only the last 5m, so last and ago together must be within that \
             (shorten them, or query the continuous profile)"
        } else if !is_alone && !ago.is_zero() {
            "a capture with a duration begins now (leave out ago, or the duration)"
        } else if is_alone && asked.frequency != 0 {
            "the past has been sampled already (leave out the frequency, or give a duration)"
        } else if is_alone && ![Engine::Auto, Engine::Ebpf].contains(&engine) {
            "only eBPF records the past (leave out the engine, or give a duration)"
        } else {
            return Ok(Self { last, ago, is_alone });
        };
        Err(mistake.into())
    }

    fn events(self, asked: &[String], engine: Engine) -> Result<Vec<String>, String> {
        let recorded = [Event::Cpu, Event::OffCpu].map(|event| event.to_string());
        if self.is_alone && asked.is_empty() {
            return Ok(recorded.into());
        }
        let events = events(asked, engine)?;
        match events.iter().find(|event| self.is_alone && !recorded.contains(event)) {
            Some(event) => Err(format!(
                "only cpu and offcpu are kept of the past (leave out {event}, or give a duration)"
            )),
            None => Ok(events),
        }
    }
}

/// Where a Go capture fetches from.
#[derive(Debug)]
pub(super) enum Go {
    Components(Vec<Component>),
    Port(String),
}

impl Request {
    /// The components are kept as the request's container, which is what their targets call them.
    pub(super) fn check_go(asked: StartGoCaptureRequest) -> Result<Self, String> {
        let StartGoCaptureRequest { capture, components, port } = asked;
        let mut capture = capture.unwrap_or_default();
        let port = word(&port, "");
        let engine = word(&std::mem::take(&mut capture.engine), "auto");
        if capture.frequency != 0 || !["auto", go::ENGINE].contains(&&*engine) {
            return Err("Go takes its own profiles (leave out the engine and the frequency)".into());
        }
        if !(capture.last.trim().is_empty() && capture.ago.trim().is_empty()) {
            return Err("Go's own profiles have no past (leave out last, or the port)".into());
        }
        let events = distinct(&std::mem::take(&mut capture.events), GoEvent::named)?;
        let components = distinct(&components, Component::named)?;
        let StartCaptureRequest { namespace, selector, pods, container, .. } = &capture;
        let chooses_pods = !pods.is_empty()
            || [namespace, selector, container].iter().any(|text| !text.is_empty());
        let go = match (components.is_empty(), port.is_empty()) {
            (true, true) => return Err("a Go capture needs a component or a pod's port".into()),
            (true, false) => Go::Port(port),
            (false, true) if !chooses_pods => {
                capture.container =
                    Vec::from_iter(components.iter().map(|component| component.name())).join(",");
                Go::Components(components)
            }
            (false, _) => {
                return Err("components are chosen only by node (capture pods apart)".into());
            }
        };
        let mut request = Self { go: Some(go), ..Self::check(capture)? };
        request.fields.engine = go::ENGINE.into();
        if !events.is_empty() {
            request.fields.events = events.iter().map(GoEvent::to_string).collect();
        }
        Ok(request)
    }

    pub(super) fn check(asked: StartCaptureRequest) -> Result<Self, String> {
        let engine = word(&asked.engine, "auto");
        let engine = Engine::named(&engine).ok_or_else(|| {
            let known = Engine::ALL.map(Engine::name).join(", ");
            format!("{engine:?} is not an engine (use one of {known})")
        })?;
        let look_back = LookBack::check(&asked, engine)?;
        let fields = StartCaptureRequest {
            namespace: text("namespace", &asked.namespace, MAX_NAME_BYTES)?,
            selector: text(
                "selector",
                &asked.selector.replace(['\r', '\n', '\t'], " "),
                MAX_TEXT_BYTES,
            )?,
            pods: names("pod", &asked.pods)?,
            container: text("container", &asked.container, MAX_NAME_BYTES)?,
            nodes: names("node", &asked.nodes)?,
            events: look_back.events(&asked.events, engine)?,
            duration: if look_back.is_alone { String::new() } else { word(&asked.duration, "30s") },
            last: word(&asked.last, ""),
            ago: word(&asked.ago, ""),
            frequency: asked.frequency,
            budget_percent: asked.budget_percent,
            engine: engine.name().into(),
            requested_by: text("requested_by", &asked.requested_by, MAX_NAME_BYTES)?,
            reason: text("reason", &asked.reason, MAX_TEXT_BYTES)?,
        };
        let selector = fields.selector.parse::<LabelSelector>().map_err(|e| e.to_string())?;
        let StartCaptureRequest { namespace, pods, container, nodes, .. } = &fields;
        if (namespace.is_empty() || namespace == ALL_NAMESPACES)
            && selector.is_empty()
            && pods.is_empty()
            && container.is_empty()
            && nodes.is_empty()
        {
            return Err("the request does not say what to capture \
                        (give a namespace, a selector, a pod, a container or a node)"
                .into());
        }
        if pods.iter().chain(nodes).map(String::len).sum::<usize>() > MAX_POD_AND_NODE_BYTES {
            let limit = MAX_POD_AND_NODE_BYTES >> 10;
            return Err(format!(
                "the pods and nodes are over {limit} KiB of names (use a selector)"
            ));
        }
        let duration = match look_back.is_alone {
            true => look_back.last,
            false => parse_duration(&fields.duration).map_err(|error| error.to_string())?,
        };
        if !DURATIONS.contains(&duration) {
            return Err(format!("the duration must be from 1s to 10m, not {}", fields.duration));
        }
        if fields.frequency > MAX_FREQUENCY {
            return Err(format!(
                "the frequency must be from 1 to {MAX_FREQUENCY} samples a second"
            ));
        }
        if fields.budget_percent > MAX_BUDGET_PERCENT {
            return Err(format!("the budget must be from 1% to {MAX_BUDGET_PERCENT}%"));
        }
        Ok(Self { fields, selector, duration, look_back, go: None })
    }
}

fn distinct<T: PartialEq>(
    names: &[String],
    named: fn(&str) -> Result<T, String>,
) -> Result<Vec<T>, String> {
    let mut found = Vec::new();
    for name in names {
        let value = named(name)?;
        if !found.contains(&value) {
            found.push(value);
        }
    }
    Ok(found)
}

/// The types that an event's profiles may have. `cpu` is the same for Go as for the others.
pub(super) fn profile_types(event: &str) -> Vec<&'static str> {
    match GoEvent::named(event) {
        Ok(event) => event.profile_types().into(),
        // Only an OOM kill has these two.
        Err(_) if [RESIDENT, LAST_FAULT].contains(&event) => vec![RESIDENT],
        Err(_) => Event::named(event).map(Event::profile_type).into_iter().collect(),
    }
}

fn word(text: &str, default: &str) -> String {
    let word: String = text.trim().chars().take(64).collect();
    if word.is_empty() { default.into() } else { word.to_lowercase() }
}

fn text(field: &str, text: &str, max_bytes: usize) -> Result<String, String> {
    let text = printable(text.trim());
    if text.len() > max_bytes {
        return Err(format!("the {field} is over the limit of {max_bytes} bytes"));
    }
    Ok(text.into_owned())
}

/// An empty name is most likely an unset variable, and must not widen the capture.
fn names(field: &str, names: &[String]) -> Result<Vec<String>, String> {
    let checked = names.iter().map(|name| match text(field, name, MAX_NAME_BYTES)? {
        name if name.is_empty() => Err(format!("a {field}'s name is empty (leave it out)")),
        name => Ok(name),
    });
    let mut names = checked.collect::<Result<Vec<_>, _>>()?;
    names.sort_unstable();
    names.dedup();
    Ok(names)
}

fn events(asked: &[String], engine: Engine) -> Result<Vec<String>, String> {
    let mut events = Vec::new();
    for name in asked.iter().map(|name| word(name, "")) {
        let event = Event::named(&name).ok_or_else(|| {
            let known = Event::ALL.map(Event::name).join(", ");
            match &*name {
                "resident" => "resident is always profiled, and takes no capture (query it)".into(),
                _ => format!("{name:?} is not an event (use {known})"),
            }
        })?;
        let possible = match engine {
            Engine::Auto => true,
            Engine::Ebpf => !event.needs_jvm(),
            Engine::AsyncProfiler => event != Event::OffCpu,
            Engine::Jfr => ![Event::OffCpu, Event::Leaks].contains(&event),
        };
        if !possible {
            let engine = engine.name();
            return Err(format!("the engine {engine} cannot record {event} (use the engine auto)"));
        }
        if !events.contains(&name) {
            events.push(name);
        }
    }
    Ok(if events.is_empty() { vec![Event::Cpu.to_string()] } else { events })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn check(change: impl FnOnce(&mut StartCaptureRequest)) -> Result<Request, String> {
        let mut asked = StartCaptureRequest { namespace: "shop".into(), ..Default::default() };
        change(&mut asked);
        Request::check(asked)
    }

    /// Spacing, letter case and repeats make no difference, and control characters are spelled out.
    #[test]
    fn request_is_tidied() {
        let request = check(|asked| {
            asked.events = vec![" Wall\r\n".into(), "cpu".into(), "wall".into()];
            (asked.engine, asked.reason) = ("eBPF ".into(), "slow\u{1b}[2J".into());
            asked.selector = "app=web,\r\n tier\n".into();
        });
        let Request { fields, duration, .. } = request.unwrap();
        assert_eq!(fields.events, ["wall", "cpu"]);
        assert_eq!((&*fields.engine, &*fields.reason), ("ebpf", "slow\\u{1b}[2J"));
        assert_eq!(duration, Duration::from_secs(30));
    }

    /// The past alone has both events and no duration. With a duration, the defaults are as usual.
    #[test]
    fn past_has_defaults_of_its_own() {
        let past = check(|asked| (asked.last, asked.ago) = ("2M".into(), "3m".into())).unwrap();
        assert_eq!(past.fields.events, ["cpu", "offcpu"]);
        assert_eq!((&*past.fields.duration, past.duration.as_secs()), ("", 120));
        let both =
            check(|asked| (asked.last, asked.duration) = ("2m".into(), "5s".into())).unwrap();
        assert_eq!(both.fields.events, ["cpu"]);
        assert_eq!([both.duration, both.look_back.last].map(|it| it.as_secs()), [5, 120]);
    }

    /// What cannot be had of the past is refused with a remedy.
    #[test]
    fn mistakes_about_the_past_are_named() {
        type Change = fn(&mut StartCaptureRequest);
        let cases: [(Change, &str); 8] = [
            (|it| it.ago = "241s".into(), "only the last 5m"),
            (|it| it.ago = "then".into(), "not a duration"),
            (|it| it.last = "0.5s".into(), "at least 1s"),
            (|it| (it.last, it.ago) = (String::new(), "1m".into()), "give its length as last"),
            (|it| (it.duration, it.ago) = ("5s".into(), "1m".into()), "leave out ago"),
            (|it| it.frequency = 99, "leave out the frequency"),
            (|it| it.engine = "jfr".into(), "leave out the engine"),
            (|it| it.events = vec!["cpu".into(), "wall".into()], "leave out wall"),
        ];
        for (change, expected) in cases {
            let checked = check(|asked| {
                asked.last = "1m".into();
                change(asked);
            });
            let message = checked.unwrap_err();
            assert!(message.contains(expected), "{message}");
        }
    }

    /// Each limit and each mistake has its own message.
    #[test]
    fn mistakes_are_named() {
        type Change = fn(&mut StartCaptureRequest);
        let cases: [(Change, &str); 12] = [
            (|it| it.duration = "601".into(), "from 1s to 10m"),
            (|it| it.duration = "0.5".into(), "from 1s to 10m"),
            (|it| it.duration = "long".into(), "not a duration"),
            (|it| it.frequency = 1000, "from 1 to 999"),
            (|it| it.events = vec!["heap".into()], "not an event"),
            (|it| it.engine = "perf".into(), "not an engine"),
            (|it| (it.engine, it.events) = ("ebpf".into(), vec!["lock".into()]), "cannot record"),
            (|it| it.selector = "app: web".into(), "not a condition"),
            (|it| (it.namespace, it.selector) = (" ".into(), ",".into()), "what to capture"),
            (|it| it.namespace = "*".into(), "what to capture"),
            (|it| it.pods = vec![String::new()], "name is empty"),
            (|it| it.reason = "x".repeat(3000), "over the limit"),
        ];
        for (change, expected) in cases {
            let message = check(change).unwrap_err();
            assert!(message.contains(expected), "{message}");
        }
    }
}
