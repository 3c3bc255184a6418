//! Chooses the engine for each event of a target.

use pilotlight_proto::capture::{Engine, Event};

#[derive(Debug, Default, PartialEq, Eq)]
pub(super) struct Plan {
    pub(super) ebpf: Vec<Event>,
    pub(super) jvm: Vec<Event>,
    /// What only a JVM has, in a container with none.
    pub(super) impossible: Vec<Event>,
}

impl Plan {
    /// Whether it is worth looking for a JVM.
    pub(super) fn depends_on_jvm(events: &[Event], engine: Engine) -> bool {
        Self::new(events, engine, true) != Self::new(events, engine, false)
    }

    /// A JVM engine that is asked for by name is tried in any case, and says why it fails.
    pub(super) fn new(events: &[Event], engine: Engine, has_jvm: bool) -> Self {
        let use_jvm = match engine {
            Engine::Auto => has_jvm,
            Engine::Ebpf => false,
            Engine::AsyncProfiler | Engine::Jfr => true,
        };
        let mut plan = Self::default();
        for &event in events {
            match event {
                Event::OffCpu => plan.ebpf.push(event),
                _ if use_jvm => plan.jvm.push(event),
                _ if event.needs_jvm() => plan.impossible.push(event),
                _ => plan.ebpf.push(event),
            }
        }
        plan
    }
}

/// Whether eBPF records an event that the JVM's engines turn out not to give.
pub(super) fn falls_back(event: Event, engine: Engine) -> bool {
    engine == Engine::Auto && !event.needs_jvm()
}

#[cfg(test)]
mod tests {
    use super::Event::{Alloc, Cpu, OffCpu};
    use super::*;

    /// `auto` gives a JVM's events to its engines, and a named engine overrides that.
    #[test]
    fn engine_follows_the_container_unless_it_is_named() {
        let plan = |engine, has_jvm| {
            let Plan { ebpf, jvm, impossible } = Plan::new(&[Cpu, OffCpu, Alloc], engine, has_jvm);
            [ebpf, jvm, impossible]
        };
        assert_eq!(plan(Engine::Auto, true), [vec![OffCpu], vec![Cpu, Alloc], vec![]]);
        assert_eq!(plan(Engine::Auto, false), [vec![Cpu, OffCpu], vec![], vec![Alloc]]);
        assert_eq!(plan(Engine::Ebpf, true), plan(Engine::Auto, false));
        assert_eq!(plan(Engine::Jfr, false), plan(Engine::Auto, true));
        assert!(falls_back(Cpu, Engine::Auto));
        assert!(!falls_back(Cpu, Engine::Jfr) && !falls_back(Alloc, Engine::Auto));
    }
}
