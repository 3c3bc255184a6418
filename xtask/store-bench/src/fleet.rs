//! The cluster that is made up: its workloads, nodes and pods.

use std::path::Path;

use anyhow::Result;
use foldhash::HashSet;
use pilotlight_profile::Labels;

use crate::program::{Mix, Program};

pub(crate) const CONTAINERS: usize = 30;
pub(crate) const BATCH_SAMPLES: usize = 4000;
pub(crate) const INTERVAL_SECONDS: i64 = 10;
/// 30,000 containers in 200 workloads.
pub(crate) const PODS: usize = 150;
const POD_SECONDS: i64 = 3600;
const USUAL_STACKS: usize = 20_000;
/// So that about 200,000 are seen in an hour.
const LARGE_STACKS: usize = 204_000;
/// The workload that has that many.
pub(crate) const LARGE: usize = 0;

pub(crate) struct Fleet {
    programs: Vec<(Program, Mix)>,
    large: Mix,
    pub(crate) nodes: usize,
    pub(crate) workloads: usize,
}

impl Fleet {
    pub(crate) fn new(recordings: &Path, scale: f64) -> Result<Self> {
        let scaled = |number: usize| (number as f64 * scale).round() as usize;
        let (large, usual) = (scaled(LARGE_STACKS), scaled(LARGE_STACKS).min(USUAL_STACKS));
        let files = [
            ("the control plane", "control-plane.pprof", large),
            ("rustc", "rustc.pprof", usual),
            ("a JVM", "jvm.jfr", usual),
        ];
        let programs = crate::in_parallel(files.len(), |index| {
            let (name, file, size) = files[index];
            let program = Program::read(name, &recordings.join(file), size)?;
            let mix = program.mix(usual);
            Ok((program, mix))
        })?;
        let large = programs[LARGE].0.mix(large);
        Ok(Self { programs, large, nodes: scaled(1000), workloads: scaled(200) })
    }

    pub(crate) fn workload(&self, workload: usize) -> (&Program, &Mix) {
        let (program, mix) = &self.programs[workload % self.programs.len()];
        (program, if workload == LARGE { &self.large } else { mix })
    }

    pub(crate) fn describe(&self) {
        println!("{} nodes and {} workloads, of which one is large.\n", self.nodes, self.workloads);
        println!(
            "| stacks of | samples recorded | stacks recorded | stacks a workload | with prefixes \
             | mean depth |\n|---|--:|--:|--:|--:|--:|"
        );
        let usual = self.programs.iter().map(|(program, mix)| (program, mix, ""));
        for (program, mix, size) in usual.chain([(&self.programs[LARGE].0, &self.large, ", large")])
        {
            let paths = || mix.stacks.iter().map(|(stack, chance)| (program.path(*stack), chance));
            let nodes: HashSet<_> = paths().flat_map(|(path, _)| path).collect();
            let depth: f64 = paths().map(|(path, chance)| path.count() as f64 * chance).sum();
            let Program { name, recorded_samples, recorded_stacks, .. } = program;
            let (stacks, nodes) = (mix.stacks.len(), nodes.len());
            println!(
                "| {name}{size} | {recorded_samples} | {recorded_stacks} | {stacks} | {nodes} \
                 | {depth:.0} |"
            );
        }
    }
}

pub(crate) fn workload_name(workload: usize) -> String {
    format!("service-{workload}")
}

/// One of a workload's places for a pod.
#[derive(Clone, Copy)]
pub(crate) struct Replica {
    pub(crate) workload: usize,
    pub(crate) number: usize,
    pub(crate) node: usize,
}

impl Replica {
    /// Its pod is replaced every hour, each replica at a moment of its own.
    pub(crate) fn pod(self, second: i64) -> String {
        let phase = (self.workload * 977 + self.number * 24) as i64;
        self.pod_of_generation((second + phase) / POD_SECONDS)
    }

    pub(crate) fn pod_of_generation(self, generation: i64) -> String {
        format!("{}-7d4b9c6f5-{generation:x}-{}", workload_name(self.workload), self.number)
    }

    pub(crate) fn labels(self, pod: String, release: usize) -> Labels {
        let name = workload_name(self.workload);
        let labels = [
            ("node", format!("node-{}", self.node)),
            ("namespace", format!("team-{}", self.workload % 20)),
            ("pod", pod),
            ("container", "main".into()),
            ("image", format!("registry.example.com/{name}:1.0.{release}")),
            ("source", "ebpf".into()),
            ("label_app_kubernetes_io_name", name.clone()),
            ("label_app_kubernetes_io_version", format!("1.0.{release}")),
            ("workload", name),
        ];
        labels.map(|(name, value)| (name.to_owned(), value)).into()
    }
}
