//! Keeps a task running for each program that is to be scraped, and reports how each is doing.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use jiff::SignedDuration;
use pilotlight_client::go::Failure;
use pilotlight_profile::reasons::Reason;
use pilotlight_profile::{Completeness, Labels};
use pilotlight_proto::go::GoEvent;
use pilotlight_proto::v1;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::registry::Registry;
use tokio::sync::{Semaphore, mpsc, watch};
use tokio::task::{AbortHandle, JoinSet};

use super::endpoint::ports_of;
use super::processes::{Instance, Owner};
use super::{Endpoint, Fetcher, annotations, program};
use crate::discovery::{Exclusion, Listed};
use crate::metrics::register;
use crate::target::CgroupId;

/// Twice what a kubelet runs by default.
const MAX_PROGRAMS: usize = 256;
/// Profiles that are on their way at one time, apart from those of the CPU.
const MAX_FETCHES: usize = 8;
/// A program that is first scraped later than this after its start is counted only from then.
const NEWBORN: SignedDuration = SignedDuration::from_secs(120);

/// One run of a program. Its counters start again with the next.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum ProcessRun {
    Process(u32),
    Container(CgroupId),
}

/// What to scrape of one program.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Job {
    pub(super) labels: Labels,
    container_id: Option<String>,
    pub(super) endpoints: Result<BTreeMap<GoEvent, Endpoint>, Failure>,
}

/// What the programs' tasks share.
#[derive(Debug)]
pub(super) struct Shared {
    pub(super) fetcher: Arc<Fetcher>,
    pub(super) fetches: Semaphore,
    pub(super) blocks: mpsc::Sender<Vec<u8>>,
    reports: watch::Sender<BTreeMap<ProcessRun, v1::Target>>,
    scrapes: Family<[(&'static str, &'static str); 1], Counter>,
}

/// The tasks that scrape Go programs, and the blocks that they make. Dropping it ends them.
#[derive(Debug)]
pub(crate) struct Scraper {
    shared: Arc<Shared>,
    blocks: mpsc::Receiver<Vec<u8>>,
    _task: JoinSet<()>,
}

impl Scraper {
    pub(crate) fn start(fetcher: Arc<Fetcher>, registry: &mut Registry) -> Self {
        let help = "Scrapes of Go programs, by `ok` or the reason for failing";
        let (sender, blocks) = mpsc::channel(1);
        let shared = Arc::new(Shared {
            fetcher,
            fetches: Semaphore::new(MAX_FETCHES),
            blocks: sender,
            reports: watch::Sender::default(),
            scrapes: register(registry, "scrapes", help),
        });
        let mut task = JoinSet::new();
        task.spawn(follow(shared.clone()));
        Self { shared, blocks, _task: task }
    }

    /// An encoded block for the spool.
    pub(crate) async fn next(&mut self) -> Option<Vec<u8>> {
        self.blocks.recv().await
    }

    pub(crate) fn report(&self) -> Vec<v1::Target> {
        self.shared.reports.borrow().values().cloned().collect()
    }
}

impl Shared {
    /// Counts a scrape. `pilotlight targets` shows the last one's failure as the reason for all
    /// that is lost.
    pub(super) fn note(&self, run: ProcessRun, job: &Job, failure: Option<Reason>) {
        let reason = failure.map(|reason| reason.name);
        self.scrapes.get_or_create(&[("outcome", reason.unwrap_or("ok"))]).inc();
        let lost = reason.map(|reason| (reason.to_owned(), 1)).into_iter().collect();
        let report = v1::Target {
            labels: job.labels.clone(),
            container_id: job.container_id.clone().unwrap_or_default(),
            completeness: Some(Completeness { lost, ..Completeness::default() }.into()),
            files_at_fault: Vec::new(),
        };
        self.reports.send_modify(|reports| _ = reports.insert(run, report));
    }
}

async fn follow(shared: Arc<Shared>) {
    let fetcher = &*shared.fetcher;
    let (mut listing, mut instances) = (fetcher.listing.clone(), fetcher.instances.clone());
    // `None` for what was there before the agent, and may have been counted by the one before.
    let mut births: BTreeMap<_, _> = runs(fetcher).into_iter().map(|run| (run, None)).collect();
    let mut running = BTreeMap::<ProcessRun, (watch::Sender<Job>, AbortHandle)>::new();
    let mut tasks = JoinSet::new();
    loop {
        let now = crate::clock::now();
        let jobs = jobs(fetcher);
        let birth = |run| (run, births.get(&run).copied().unwrap_or(Some(now)));
        births = runs(fetcher).into_iter().map(birth).collect();
        for (_, (_, task)) in running.extract_if(.., |run, _| !jobs.contains_key(run)) {
            task.abort();
        }
        shared.reports.send_modify(|reports| reports.retain(|run, _| jobs.contains_key(run)));
        for (run, job) in jobs {
            if let Some((sender, _)) = running.get(&run) {
                sender.send_replace(job);
            } else if running.len() < MAX_PROGRAMS {
                let born = births.get_mut(&run).and_then(Option::take);
                let born = born.filter(|&born| now.duration_since(born) < NEWBORN);
                let (sender, job) = watch::channel(job);
                let task = tasks.spawn(program::scrape(shared.clone(), run, job, born));
                running.insert(run, (sender, task));
            } else {
                tracing::warn!("over {MAX_PROGRAMS} programs ask to be scraped, so some are not");
                break;
            }
        }
        tokio::select! {
            Ok(()) = listing.changed() => {}
            Ok(()) = instances.changed() => {}
            Some(_) = tasks.join_next() => {}
            else => return,
        }
    }
}

fn runs(fetcher: &Fetcher) -> BTreeSet<ProcessRun> {
    let (listing, instances) = (fetcher.listing.borrow(), fetcher.instances.borrow());
    let processes = instances.iter().map(|instance| ProcessRun::Process(instance.pid));
    listing.iter().map(|listed| ProcessRun::Container(listed.cgroup)).chain(processes).collect()
}

fn jobs(fetcher: &Fetcher) -> BTreeMap<ProcessRun, Job> {
    let (listing, instances) = (fetcher.listing.borrow(), fetcher.instances.borrow());
    let pods = listing
        .iter()
        .filter_map(|listed| Some((ProcessRun::Container(listed.cgroup), fetcher.job_of(listed)?)));
    let components = instances.iter().filter(|_| fetcher.config.scrape_components);
    let components = components.filter_map(|instance| {
        Some((ProcessRun::Process(instance.pid), of_component(instance, &listing)?))
    });
    let mut jobs: BTreeMap<_, _> = pods.chain(components).collect();
    for Job { labels, .. } in jobs.values_mut() {
        labels.extend([("node".into(), fetcher.node.clone()), ("source".into(), "scrape".into())]);
    }
    jobs
}

impl Fetcher {
    /// Where the container's heap is scraped, if it is.
    pub(crate) fn scraped_heap(&self, listed: &Listed) -> Option<Endpoint> {
        self.job_of(listed)?.endpoints.ok()?.remove(&GoEvent::Heap)
    }

    /// The job for a container, if it is to be scraped.
    fn job_of(&self, listed: &Listed) -> Option<Job> {
        (self.config.scrape_pods && listed.exclusion.is_none()).then_some(())?;
        // Its address comes a moment after its containers.
        listed.pod.ip?;
        let endpoints = annotations::wanted(&listed.pod).and_then(|wanted| {
            let own = wanted
                .into_iter()
                .filter(|(_, (port, _))| ports_of(listed).any(|own| own == *port));
            own.map(|(event, (port, tls))| Ok((event, Endpoint::of_pod(listed, port, tls)?)))
                .collect()
        });
        let (labels, container_id) =
            (listed.target.labels.clone(), listed.target.container_id.clone());
        (endpoints != Ok(BTreeMap::new())).then_some(Job { labels, container_id, endpoints })
    }
}

/// The job for a component. One that is no pod is named as kubeadm's would be.
fn of_component(instance: &Instance, listing: &[Listed]) -> Option<Job> {
    let name = instance.component.to_string();
    let (mut labels, container_id) = match Owner::of(instance.pid, listing) {
        Owner::Container(Listed {
            exclusion: Some(Exclusion::OptedOut | Exclusion::Unconfirmed),
            ..
        }) => return None,
        Owner::Container(listed) => {
            (listed.target.labels.clone(), listed.target.container_id.clone())
        }
        _ => (
            [("namespace".into(), "kube-system".into()), ("workload".into(), name.clone())].into(),
            None,
        ),
    };
    labels.insert("component".into(), name);
    let endpoint = |event| (event, Endpoint::Component(instance.clone()));
    let endpoints = Ok(annotations::usual_events().map(endpoint).collect());
    Some(Job { labels, container_id, endpoints })
}
