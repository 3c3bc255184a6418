//! Ranks a program's own functions as several profilers saw them. A sample counts for its innermost
//! Python, Java or JavaScript function that has a source.

use std::collections::HashMap;

use anyhow::{Context, Result};
use pilotlight_rig::Collector;
use serde_json::Value;

use super::stacks::{self, Frame, V8_COLLECTION, items};

const KEPT: usize = 10;

/// One profiler's ten hottest functions, in order, each with its share in percent.
pub(super) struct Hottest(Vec<(String, f64)>);

impl Hottest {
    fn rank(samples: impl Iterator<Item = (String, f64)>) -> Self {
        let mut sums = HashMap::<_, f64>::new();
        samples.for_each(|(name, weight)| *sums.entry(name).or_default() += weight);
        let total: f64 = sums.values().sum();
        // Each profiler has its own word for a function with no name.
        sums.retain(|name, _| !name.is_empty() && !name.starts_with("(anonymous"));
        let mut all: Vec<_> =
            sums.into_iter().map(|(name, sum)| (name, 100.0 * sum / total)).collect();
        all.sort_by(|a, b| b.1.total_cmp(&a.1));
        all.truncate(KEPT);
        Self(all)
    }

    /// Counts only the frames to which `name` gives a name.
    pub(super) fn of_folded(text: &str, name: impl Fn(&str) -> Option<String>) -> Self {
        let stacks = stacks::of_folded(text, name).into_iter();
        Self::rank(stacks.filter_map(|(mut frames, weight)| Some((frames.pop()?, weight))))
    }

    pub(super) fn of_py_spy(text: &str) -> Self {
        Self::of_folded(text, |frame| {
            frame.split(' ').next().filter(|_| !frame.starts_with("process ")).map(String::from)
        })
    }

    pub(super) fn of_cpu_profile(text: &str) -> Result<Self> {
        let profile: Value = serde_json::from_str(text)?;
        let nodes = profile["nodes"].as_array().context("the profile has no nodes")?;
        // A node comes after its caller.
        let mut callers = HashMap::<u64, Option<&str>>::new();
        Ok(Self::rank(nodes.iter().filter_map(|node| {
            let (frame, caller) = (&node["callFrame"], callers.remove(&node["id"].as_u64()?));
            let name =
                if frame["url"] == "" { caller.flatten() } else { frame["functionName"].as_str() };
            let children = items(&node["children"]).filter_map(Value::as_u64);
            callers.extend(children.map(|child| (child, name)));
            Some((name?.to_owned(), node["hitCount"].as_f64()?))
        })))
    }

    pub(super) fn of_container(collector: &Collector, id: &str) -> Result<Self> {
        let is_own = |frame: &Frame| {
            matches!(&*frame.kind, "python" | "jvm") || frame.kind == "js" && !frame.file.is_empty()
        };
        let stacks = stacks::of_container(collector, id, "from=1d")?;
        Ok(Self::rank(stacks.iter().filter_map(|(frames, weight)| {
            let last =
                frames.iter().rfind(|frame| is_own(frame) || frame.name.contains(V8_COLLECTION))?;
            is_own(last).then(|| (last.name.clone(), *weight))
        })))
    }

    /// As a table, with the agent's view of the watched container and of the plain one.
    pub(super) fn beside(&self, name: &str, ours: &[Self; 2]) -> String {
        let mut text = format!(
            "| {name} | the agent, in the same container | in the other |\n|---|---|---|\n"
        );
        for rank in 0..KEPT {
            let rows = [self, &ours[0], &ours[1]].map(|list| list.0.get(rank));
            let cells = rows.map(|row| row.map(|(name, share)| format!("`{name}` {share:.1}%")));
            text += &format!("| {} |\n", cells.map(Option::unwrap_or_default).join(" | "));
        }
        let is_shared = |row: &&(String, f64)| self.0.iter().any(|theirs| theirs.0 == row.0);
        let [watched, plain] = ours.each_ref().map(|list| list.0.iter().filter(is_shared).count());
        text + &format!("| in common | {watched} of {KEPT} | {plain} of {KEPT} |\n")
    }
}
