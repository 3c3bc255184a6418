//! Ranks a program's own functions as several profilers saw them. A sample counts for its innermost
//! Python, Java or JavaScript function that has a source.

use std::collections::HashMap;

use anyhow::{Context, Result};
use pilotlight_rig::Collector;
use serde_json::Value;

const KEPT: usize = 10;

/// The hottest first, each with its share in percent.
pub(super) struct Hottest(Vec<(String, f64)>);

impl Hottest {
    fn rank(samples: impl Iterator<Item = (String, u64)>) -> Self {
        let mut sums = HashMap::<_, u64>::new();
        samples.for_each(|(name, count)| *sums.entry(name).or_default() += count);
        let total = sums.values().sum::<u64>() as f64;
        // Each profiler has its own word for a function with no name.
        let named = sums
            .into_iter()
            .filter(|(name, _)| !name.is_empty() && !name.starts_with("(anonymous"));
        let mut all: Vec<_> = named.map(|(name, sum)| (name, 100.0 * sum as f64 / total)).collect();
        all.sort_by(|a, b| b.1.total_cmp(&a.1));
        all.truncate(KEPT);
        Self(all)
    }

    fn of_folded(text: &str, name: impl Fn(&str) -> Option<String>) -> Self {
        Self::rank(text.lines().filter_map(|line| {
            let (stack, count) = line.rsplit_once(' ')?;
            Some((stack.rsplit(';').find_map(&name)?, count.parse().ok()?))
        }))
    }

    pub(super) fn of_py_spy(text: &str) -> Self {
        let is_function = |frame: &&str| !frame.starts_with("process ");
        Self::of_folded(text, |frame| {
            Some(Some(frame).filter(is_function)?.split(' ').next()?.into())
        })
    }

    pub(super) fn of_async_profiler(text: &str) -> Self {
        let is_method =
            |frame: &str| frame.contains('/') && !frame.starts_with('/') && !frame.contains(' ');
        Self::of_folded(text, |frame| is_method(frame).then(|| frame.replace('/', ".")))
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
            let children = node["children"].as_array().into_iter().flatten();
            callers.extend(children.filter_map(Value::as_u64).map(|child| (child, name)));
            Some((name?.to_owned(), node["hitCount"].as_u64()?))
        })))
    }

    pub(super) fn of_container(collector: &Collector, id: &str) -> Result<Self> {
        let path = format!(
            "/api/v1/flamegraph?from=1d&max_nodes=1000000&query=cpu%7Bcontainer%3D%22{id}%22%7D"
        );
        let graph: Value = serde_json::from_str(&collector.get(&path)?.1)?;
        let column = |name: &str| {
            graph["nodes"][name].as_array().into_iter().flatten().filter_map(Value::as_u64)
        };
        let mut innermost = Vec::<Option<&str>>::new();
        let nodes = column("depth").zip(column("frame")).zip(column("self"));
        Ok(Self::rank(nodes.filter_map(|((depth, frame), own)| {
            innermost.truncate(depth as usize);
            let frame = &graph["frames"][frame as usize];
            let name = frame["name"].as_str();
            innermost.push(match frame["kind"].as_str() {
                Some("python" | "jvm") => name,
                Some("js") if frame["file"] != "" => name,
                // V8's profiler keeps collections apart from the function that set them off.
                _ if name?.contains("Heap::CollectGarbage(") => None,
                _ => innermost.last().copied().flatten(),
            });
            Some(((*innermost.last()?)?.to_owned(), own))
        })))
    }

    /// As a table, with the agent's view of the watched container and of the plain one.
    pub(super) fn beside(&self, name: &str, ours: &[Self; 2]) -> String {
        let mut text = format!(
            "| {name} | the agent, in the same container | in the other |\n|---|---|---|\n"
        );
        for place in 0..KEPT {
            let cell =
                |it: &Self| it.0.get(place).map(|(name, share)| format!("`{name}` {share:.1}%"));
            text += &format!(
                "| {} |\n",
                [self, &ours[0], &ours[1]].map(|it| cell(it).unwrap_or_default()).join(" | ")
            );
        }
        let shared = |it: &Self| it.0.iter().filter(|a| self.0.iter().any(|b| a.0 == b.0)).count();
        text + &format!(
            "| in common | {} of {KEPT} | {} of {KEPT} |\n",
            shared(&ours[0]),
            shared(&ours[1])
        )
    }
}
