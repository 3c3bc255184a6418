//! Reads from a pod's annotations what to scrape, and from which port.

use std::collections::BTreeMap;

use pilotlight_client::annotations::{NO, normalize};
use pilotlight_client::go::Failure;
use pilotlight_profile::reasons;
use pilotlight_proto::go::GoEvent;

use crate::discovery::{Pod, Port};

/// The events that a plain yes asks for, each with its name in Grafana's annotations. `cpu` is
/// left to eBPF.
const USUAL: [(GoEvent, &str); 4] = [
    (GoEvent::Heap, "memory"),
    (GoEvent::Goroutine, "goroutine"),
    (GoEvent::Mutex, "mutex"),
    (GoEvent::Block, "block"),
];
const YES: [&str; 4] = ["true", "yes", "on", "1"];

pub(super) fn usual_events() -> impl Iterator<Item = GoEvent> {
    USUAL.into_iter().map(|(event, _)| event)
}

/// Each event's port, and whether that has TLS. Ours take the place of all of Grafana's.
pub(super) fn wanted(pod: &Pod) -> Result<BTreeMap<GoEvent, (&Port, bool)>, Failure> {
    let get = |name: &str| {
        let value = normalize(pod.annotations.get(name)?);
        Some(value).filter(|value| !value.is_empty())
    };
    let place = |prefix: &str| {
        let port = get(&format!("{prefix}port")).or_else(|| get(&format!("{prefix}port_name")));
        let tls = get(&format!("{prefix}scheme")).is_some_and(|scheme| scheme == "https");
        Ok((declared(pod, port.as_deref())?, tls))
    };
    let mut wanted = BTreeMap::new();
    let Some(ours) = get("pilotlight.dev/scrape") else {
        for (event, name) in USUAL {
            let prefix = format!("profiles.grafana.com/{name}.");
            if get(&format!("{prefix}scrape")).is_some_and(|value| YES.contains(&&*value)) {
                wanted.insert(event, place(&prefix)?);
            }
        }
        return Ok(wanted);
    };
    let words = ours.split(|c: char| c == ',' || c.is_whitespace());
    for word in words.filter(|word| !word.is_empty() && !NO.contains(word)) {
        let events = match GoEvent::named(word) {
            Ok(event) => vec![event],
            Err(_) if YES.contains(&word) => usual_events().collect(),
            Err(why) => return Err(Failure::new(reasons::BAD_ANNOTATION, why)),
        };
        let place = place("pilotlight.dev/")?;
        wanted.extend(events.into_iter().map(|event| (event, place)));
    }
    Ok(wanted)
}

/// Where none is named, it is the pod's only port or the one called `pprof`.
fn declared<'a>(pod: &'a Pod, name: Option<&str>) -> Result<&'a Port, Failure> {
    if let (None, [only]) = (name, &*pod.ports) {
        return Ok(only);
    }
    let name = name.unwrap_or("pprof");
    let is_it =
        |port: &&Port| port.name.as_deref() == Some(name) || port.number.to_string() == name;
    pod.ports.iter().find(is_it).ok_or_else(|| {
        Failure::new(reasons::UNDECLARED_PORT, format!("the pod declares no port {name}"))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `EVENT:PORT` for each event, or the reason that there are none.
    fn scraped(annotations: &[(&str, &str)]) -> String {
        let port =
            |name: &str, number| Port { container: "app".into(), name: Some(name.into()), number };
        let pod = Pod {
            annotations: annotations.iter().map(|&(k, v)| (k.into(), v.into())).collect(),
            ports: vec![port("http", 80), port("pprof", 6060)],
            ..Pod::default()
        };
        match wanted(&pod) {
            Ok(all) => {
                all.iter().map(|(event, (port, _))| format!("{event}:{} ", port.number)).collect()
            }
            Err(failure) => failure.reason.name.into(),
        }
    }

    /// CPU is scraped only where our own annotation names it, and only from a declared port.
    #[test]
    fn annotations_choose_events_and_ports() {
        let ours = |value| ("pilotlight.dev/scrape", value);
        assert_eq!(scraped(&[]), "");
        assert_eq!(
            scraped(&[ours(" True\r\n")]),
            "heap:6060 mutex:6060 block:6060 goroutine:6060 "
        );
        assert_eq!(scraped(&[ours("CPU, heap"), ("pilotlight.dev/port", "80")]), "cpu:80 heap:80 ");
        assert_eq!(scraped(&[ours("true"), ("pilotlight.dev/port", "22")]), "undeclared_port");
        assert_eq!(scraped(&[ours("memory")]), "bad_annotation");
        let grafana = [
            ("profiles.grafana.com/cpu.scrape", "true"),
            ("profiles.grafana.com/memory.scrape", "true"),
            ("profiles.grafana.com/memory.port_name", "http"),
            ours("false"),
        ];
        assert_eq!([scraped(&grafana[..3]), scraped(&grafana)], ["heap:80 ", ""]);
    }
}
