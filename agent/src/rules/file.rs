//! Makes rules of a file's text, and names the line of the first mistake.

use std::ops::RangeInclusive;
use std::time::Duration;

use pilotlight_profile::LabelSelector;
use pilotlight_profile::time::parse_duration;
use pilotlight_proto::capture::Event;
use pilotlight_proto::go::GoEvent;

use super::condition::{Condition, Measure};
use super::yaml::{self, Mistake, Node, Value};
use super::{Rule, Rules, spelled};

const MAX_RULES: usize = 100;
const MAX_BUDGET: usize = 1000;
const MAX_SELECTOR_BYTES: usize = 2048;
/// These three are in seconds.
const LASTING: RangeInclusive<u64> = 0..=3600;
/// Each quarter of it needs a reading.
const GROWING: RangeInclusive<u64> = 20..=86_400;
const DURATION: RangeInclusive<u64> = 1..=600;
pub(super) const COOLDOWN: RangeInclusive<u64> = 10..=7 * 24 * 3600;

pub(super) fn parse(text: &str) -> Result<Rules, Mistake> {
    let root = yaml::parse(text)?;
    let [cooldown, budget, list] = root.fields(["cooldown", "budget", "rules"])?;
    let cooldown = time(cooldown, Duration::from_secs(30 * 60), COOLDOWN)?;
    let budget = budget.map_or(Ok(6), |budget| budget.parse(count))?;
    let items = match list {
        Some(Node { value: Value::List(items), .. }) => &**items,
        None | Some(Node { value: Value::Empty, .. }) => &[],
        Some(other) => return Err(other.mistake("rules are a list (begin each with a dash)")),
    };
    let mut rules = Vec::<Rule>::new();
    for item in items {
        let rule = rule(item, cooldown)?;
        if rules.iter().any(|other| other.name == rule.name) {
            return Err(item.mistake(format!("two rules are named {}", rule.name)));
        } else if rules.len() == MAX_RULES {
            return Err(item.mistake(format!("the limit is {MAX_RULES} rules")));
        }
        rules.push(rule);
    }
    Ok(Rules { budget, rules })
}

fn rule(item: &Node, usual_cooldown: Duration) -> Result<Rule, Mistake> {
    let [name, namespace, selector, container, when, lasting, capture, duration, port, cooldown] =
        item.fields([
            "name",
            "namespace",
            "selector",
            "container",
            "when",
            "for",
            "capture",
            "duration",
            "port",
            "cooldown",
        ])?;
    let missing = |example| item.mistake(format!("this rule needs a line like `{example}`"));
    // Kubernetes has no capitals in these names, so `Shop` can only mean `shop`.
    let lower = |node: Option<&Node>| {
        node.map(|node| node.parse(|text| word(&text.to_lowercase()))).transpose()
    };
    let (mut events, go_events) = capture.map_or(Ok((vec!["cpu"], Vec::new())), events)?;
    if let Some(port) = port.filter(|_| go_events.is_empty()) {
        return Err(
            port.mistake("a port is only for heap, mutex, block and goroutine (leave it out)")
        );
    }
    let name = name.ok_or_else(|| missing("name: throttled"))?.parse(word)?;
    let when: Condition =
        when.ok_or_else(|| missing("when: throttling > 25%"))?.parse(str::parse)?;
    if capture.is_none() && matches!(when.measure, Measure::Waits(_)) {
        events.insert(0, "offcpu");
    }
    Ok(Rule {
        name,
        namespace: lower(namespace)?.unwrap_or_default(),
        container: lower(container)?.unwrap_or_default(),
        selector: selector.map(labels).transpose()?.unwrap_or_default(),
        when,
        lasting: match when.measure {
            Measure::Growth => time(lasting, Duration::from_secs(600), GROWING)?,
            _ => time(lasting, Duration::from_secs(30), LASTING)?,
        },
        cooldown: time(cooldown, usual_cooldown, COOLDOWN)?,
        events,
        go_events,
        duration: time(duration, Duration::from_secs(30), DURATION)?,
        port: lower(port)?,
    })
}

fn word(text: &str) -> Result<String, String> {
    let fits = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
    match (1..=128).contains(&text.len()) && text.chars().all(fits) {
        true => Ok(text.into()),
        false => Err(format!("{text:?} is not a name (use up to 128 letters, digits, -, _ and .)")),
    }
}

fn count(text: &str) -> Result<usize, String> {
    let count = text.parse().ok().filter(|&count| count <= MAX_BUDGET);
    count.ok_or_else(|| format!("the budget is for an hour, and a whole number up to {MAX_BUDGET}"))
}

fn time(
    node: Option<&Node>,
    default: Duration,
    seconds: RangeInclusive<u64>,
) -> Result<Duration, Mistake> {
    let Some(node) = node else { return Ok(default) };
    let [least, most] = [*seconds.start(), *seconds.end()].map(Duration::from_secs);
    let time = Some(node.parse(parse_duration)?).filter(|time| (least..=most).contains(time));
    time.ok_or_else(|| {
        node.mistake(format!("it must be from {} to {}", spelled(least), spelled(most)))
    })
}

/// Reads a selector: text as for `kubectl -l`, or a map of labels.
fn labels(node: &Node) -> Result<(String, LabelSelector), Mistake> {
    let condition = |(name, _, value): &(String, u64, Node)| {
        value.parse(|text| word(text).map(|value| format!("{name}={value}")))
    };
    let text = match &node.value {
        Value::Map(labels) => {
            labels.iter().map(condition).collect::<Result<Vec<_>, _>>()?.join(",")
        }
        _ => node.parse(str::parse::<String>)?,
    };
    if text.len() > MAX_SELECTOR_BYTES {
        return Err(node.mistake(format!("the limit for a selector is {MAX_SELECTOR_BYTES} bytes")));
    }
    let selector = text.parse().map_err(|error| node.mistake(error))?;
    Ok((text, selector))
}

/// A list, or words with commas between them. `cpu` is the agent's, since Go allows one at a time.
fn events(node: &Node) -> Result<(Vec<&'static str>, Vec<&'static str>), Mistake> {
    let own = Event::ALL.map(Event::name);
    let of_go =
        GoEvent::ALL.iter().filter(|&&event| event != GoEvent::Cpu).map(|event| event.name());
    let known: Vec<_> = own.into_iter().chain(of_go).collect();
    let items = match &node.value {
        Value::List(items) => items,
        _ => std::slice::from_ref(node),
    };
    let mut events = Vec::new();
    for item in items {
        let text = item.parse(str::parse::<String>)?;
        for name in text.split([',', ' ']).filter(|name| !name.is_empty()) {
            let unknown =
                || item.mistake(format!("{name:?} is not an event (use {})", known.join(", ")));
            let event =
                *known.iter().find(|event| event.eq_ignore_ascii_case(name)).ok_or_else(unknown)?;
            if !events.contains(&event) {
                events.push(event);
            }
        }
    }
    if events.is_empty() {
        return Err(node.mistake("there is nothing to capture (name an event, like cpu)"));
    }
    Ok(events.into_iter().partition(|event| own.contains(event)))
}
