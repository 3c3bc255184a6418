//! Takes a Go capture through the API server, with no agent and no collector.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures_util::future::join_all;
use hyper::Request;
use jiff::Timestamp;
use kube::Client;
use kube::client::Body;
use pilotlight_profile::time::parse_duration;
use pilotlight_profile::{Profile, ProfileType};
use pilotlight_proto::go::{ENGINE, GoEvent};
use pilotlight_proto::v1::capture_target::State;
use pilotlight_proto::v1::{
    Capture, CaptureTarget, EventResult, Fault, OriginalFile, StartCaptureRequest,
    StartGoCaptureRequest,
};

use crate::Note;
use crate::cluster::proxies::{self, Route};
use crate::go::{self, Failure};

/// The same limits as a collector's.
const MAX_TARGETS: usize = 500;
const DURATIONS: RangeInclusive<Duration> = Duration::from_secs(1)..=Duration::from_secs(600);

/// One target's files, in the order of its profiles.
type Files = Vec<(GoEvent, Vec<u8>)>;

/// A finished capture as a collector would describe it, and its files.
#[derive(Debug)]
pub struct Direct {
    pub capture: Capture,
    files: Vec<Files>,
}

impl Direct {
    /// Takes the capture. `service` is the route of a Service that chooses no pods.
    pub async fn take(
        client: &Client,
        request: &StartGoCaptureRequest,
        service: Option<Route>,
        note: Note,
        begin: impl FnOnce(&Capture),
    ) -> Result<Self> {
        let asked = request.capture.clone().unwrap_or_default();
        let duration = parse_duration(&asked.duration)?;
        ensure!(DURATIONS.contains(&duration), "the duration must be from 1s to 10m");
        let events = asked.events.iter().map(|name| GoEvent::named(name));
        // CPU sorts first, so that the others are of the end of its time.
        let events = events.collect::<Result<BTreeSet<_>, _>>().map_err(anyhow::Error::msg)?;
        let mut routes = match service {
            Some(route) => vec![route],
            None => proxies::routes(client, request, note).await?,
        };
        let count = routes.len();
        ensure!(
            count <= MAX_TARGETS,
            "{count} match, and the limit is {MAX_TARGETS} (choose fewer)"
        );
        routes.iter_mut().zip(0..).for_each(|((target, _), index)| target.index = index);
        let mut capture = Capture {
            request: Some(StartCaptureRequest { engine: ENGINE.into(), ..asked }),
            duration_nanos: duration.as_nanos() as u64,
            created_unix_nanos: Timestamp::now().as_nanosecond() as i64,
            targets: routes.iter().map(|(target, _)| target.clone()).collect(),
            ..Capture::default()
        };
        begin(&capture);
        let all = routes.into_iter().map(|route| fetch_all(client, route, &events, duration));
        let files;
        (capture.targets, files) = join_all(all).await.into_iter().unzip();
        Ok(Self { capture, files })
    }

    /// One target's profile, or those of all targets merged.
    pub fn profile(&self, target: Option<u32>, type_name: &str) -> Result<Profile> {
        let mut profile = Profile::new(ProfileType::named(type_name));
        let chosen = self.files.iter().zip(0..);
        let chosen = chosen.filter(|&(_, index)| target.is_none_or(|wanted| wanted == index));
        for (event, file) in chosen.flat_map(|(files, _)| files) {
            if event.profile_types().contains(&type_name) {
                profile.merge(&go::parse(*event, file)?, |_| true);
            }
        }
        Ok(profile)
    }

    pub fn original(&self, target: u32, original: u32) -> Result<Vec<u8>> {
        let found = self.files.get(target as usize).and_then(|files| files.get(original as usize));
        Ok(found.context("there is no such file")?.1.clone())
    }
}

async fn fetch_all(
    client: &Client,
    (mut target, prefix): Route,
    events: &BTreeSet<GoEvent>,
    duration: Duration,
) -> (CaptureTarget, Files) {
    let mut files = Files::new();
    let mut fault = prefix.clone().err();
    for &event in events {
        let Ok(prefix) = &prefix else { break };
        let mut result =
            EventResult { event: event.to_string(), engine: ENGINE.into(), ..Default::default() };
        match fetch(client, prefix, event, duration).await {
            Ok((file, samples)) => {
                result.samples = samples;
                let size_bytes = file.len() as u64;
                target.originals.push(OriginalFile { extension: "pprof".into(), size_bytes });
                target.notes.extend(event.if_empty().filter(|_| samples == 0).map(String::from));
                files.push((event, file));
            }
            Err(failure) => {
                result.error = failure.to_string();
                fault.get_or_insert(failure.fault());
            }
        }
        target.results.push(result);
    }
    target.set_state(match fault {
        None => State::Done,
        Some(_) if files.is_empty() => State::Failed,
        Some(_) => State::Partial,
    });
    Fault { cause: target.cause, message: target.message } = fault.unwrap_or_default();
    (target, files)
}

/// The file, and its number of samples.
async fn fetch(
    client: &Client,
    prefix: &str,
    event: GoEvent,
    duration: Duration,
) -> Result<(Vec<u8>, u64), Failure> {
    let response = async {
        let request = Request::get(format!("{prefix}{}", event.path(duration))).body(Body::empty());
        let request = request.map_err(|error| Failure::unreachable(&error))?;
        client.send(request).await.map_err(|error| Failure::unreachable(&error))
    };
    let file = go::receive(event, duration, response).await?;
    let block = go::parse(event, &file)?;
    let samples = block.slices.iter().take(1).flat_map(|slice| &slice.samples);
    Ok((file.into(), samples.fold(0, |sum, sample| sum.saturating_add(sample.count))))
}
