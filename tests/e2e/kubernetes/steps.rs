//! Chooses the steps to run, and brings the cluster to the stage that each needs.

use std::time::Instant;

use super::site::Site;
use super::{STEPS, apply_manifest, install, uninstall_leaves_no_program};

/// How much of Pilotlight a cluster has, in the order of a whole run. The shop always runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Stage {
    Bare,
    /// Installed by Helm.
    Chart,
    /// Only the collector's volume is left, with samples on it.
    Uninstalled,
    /// Installed from `deploy/pilotlight.yaml`.
    Manifest,
}

/// Whether a step shares its time with others.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Overlap {
    /// It begins once all before it have ended.
    Alone,
    /// It runs on a thread of its own, while the next steps go on.
    Background,
    /// It may run while the background step does.
    Beside,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Step {
    name: &'static str,
    needs: Stage,
    leaves: Stage,
    overlap: Overlap,
    body: fn(&Site),
}

impl Step {
    pub(super) const fn new(name: &'static str, needs: Stage, body: fn(&Site)) -> Self {
        Self { name, needs, leaves: needs, overlap: Overlap::Alone, body }
    }

    pub(super) const fn leaves(self, leaves: Stage) -> Self {
        Self { leaves, ..self }
    }

    pub(super) const fn runs(self, overlap: Overlap) -> Self {
        Self { overlap, ..self }
    }
}

/// The steps in a list of names with commas, in the order of a whole run. An empty list means all.
pub(super) fn named(list: &str) -> Result<Vec<Step>, String> {
    let names = Vec::from_iter(list.split(',').map(str::trim).filter(|name| !name.is_empty()));
    let known = STEPS.map(|step| step.name);
    if let Some(unknown) = names.iter().find(|name| !known.contains(name)) {
        return Err(format!("no step is called `{unknown}` (choose from {})", known.join(", ")));
    }
    Ok(STEPS.into_iter().filter(|step| names.is_empty() || names.contains(&step.name)).collect())
}

/// Prints when each step begins, and how long it took.
pub(super) fn run(steps: &[Step]) {
    let began = Instant::now();
    let site = Site::start();
    let timed = |step: &Step| {
        eprintln!("{:.0?}: {}", began.elapsed(), step.name);
        let step_began = Instant::now();
        (step.body)(&site);
        eprintln!("{:.0?}: {} took {:.1?}", began.elapsed(), step.name, step_began.elapsed());
    };
    let mut stage = Stage::Bare;
    std::thread::scope(|scope| {
        let mut background = Vec::<std::thread::ScopedJoinHandle<'_, ()>>::new();
        for step in steps {
            if step.overlap != Overlap::Beside {
                background.drain(..).for_each(|thread| thread.join().unwrap());
            }
            while stage < step.needs {
                eprintln!("{:.0?}: setting up for {}", began.elapsed(), step.name);
                stage = advance(&site, stage, step.needs);
            }
            match step.overlap {
                Overlap::Background => background.push(scope.spawn(|| timed(step))),
                Overlap::Alone | Overlap::Beside => timed(step),
            }
            stage = step.leaves;
        }
    });
}

/// Stands in for steps that were not chosen. Gives the stage that it has reached.
fn advance(site: &Site, from: Stage, towards: Stage) -> Stage {
    match (from, towards) {
        (Stage::Bare, Stage::Chart | Stage::Uninstalled) => {
            install(site);
            Stage::Chart
        }
        (Stage::Chart, _) => {
            uninstall_leaves_no_program(site);
            Stage::Uninstalled
        }
        _ => {
            apply_manifest(site);
            Stage::Manifest
        }
    }
}

/// Steps keep the whole run's order, and a wrong name is answered with the right ones.
#[test]
fn steps_are_chosen_by_name() {
    let names = |list| Vec::from_iter(named(list).unwrap().iter().map(|step| step.name));
    assert_eq!(names("java, go"), ["go", "java"]);
    assert_eq!(names("").len(), STEPS.len());
    let refusal = named("go,jav").unwrap_err();
    assert!(refusal.contains("`jav`") && refusal.contains("node-check, install"), "{refusal}");
    assert!(STEPS.windows(2).all(|pair| pair[0].leaves == pair[1].needs));
}
