//! A node with a real containerd, and a collector for its agent.

use std::process::Command;

use pilotlight_rig::{Agent, Collector, Containerd, output_of, wait_for};

use crate::recorded::{BINARY, Recorded};

/// One containerd and one collector. It has no Kubernetes, and each test starts its own agent.
pub struct Cluster {
    pub node: Containerd,
    pub collector: Collector,
}

impl Cluster {
    pub fn start() -> Self {
        Self { node: Containerd::start().unwrap(), collector: Collector::start(BINARY).unwrap() }
    }

    pub fn agent(&self, flags: &[&str]) -> Agent {
        self.agent_with(Command::new(BINARY), flags)
    }

    pub fn agent_with(&self, command: Command, flags: &[&str]) -> Agent {
        Agent::start_with(command, &self.node.socket(), &self.collector.url(), flags).unwrap()
    }

    /// What a command prints against the collector. It must succeed.
    pub fn print(&self, arguments: &[&str]) -> String {
        output_of(&mut self.collector.client(arguments)).unwrap()
    }

    pub fn stacks(&self) -> Recorded {
        Recorded::parse(&self.print(&["query", "cpu", "--format", "folded"]))
    }

    /// Waits until `capture list` has a finished capture, and gives its ID.
    pub fn finished_capture(&self) -> String {
        wait_for("a finished capture", || {
            let list = self.print(&["capture", "list"]);
            Ok(list.lines().find(|row| row.contains("finished")).map(|row| row[..16].to_owned()))
        })
        .unwrap()
    }

    /// The row of `targets` for a container, once it gives `reason`, and the whole output.
    pub fn wait_for_reason(&self, container: &str, reason: &str) -> (Vec<String>, String) {
        wait_for(&format!("`targets` to give {reason}"), || {
            let table = self.print(&["targets"]);
            let row = table.lines().find(|it| it.contains(container) && it.contains(reason));
            let row = row.map(|it| it.split_whitespace().map(str::to_owned).collect());
            Ok(row.map(|row| (row, table)))
        })
        .unwrap()
    }
}
