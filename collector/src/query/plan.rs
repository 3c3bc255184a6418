//! Which of the series that match a selector may be added up.

use std::collections::{BTreeMap, BTreeSet};

use pilotlight_profile::{ProfileType, Selector, Series};

/// The best source comes first.
const SOURCES: [&str; 3] = ["ebpf", "scrape", "push"];
const MAX_NAMED_WORKLOADS: usize = 5;

/// A series, or a partition, that has slices in some range.
#[derive(Clone, Debug)]
pub(crate) struct StoredSeries {
    /// Its number in the query's scope.
    pub(super) member: usize,
    pub(crate) series: Series,
    /// The sum of a flow, or the average of a level.
    pub(crate) total: u128,
}

#[derive(Debug)]
pub(super) struct Plan {
    pub(super) profile_type: ProfileType,
    pub(super) series: Vec<StoredSeries>,
    /// What was left out.
    pub(super) warnings: Vec<String>,
}

impl Plan {
    pub(super) fn new(selector: &Selector, series: Vec<StoredSeries>) -> Self {
        let profile_type = ProfileType::named(selector.type_name());
        let mut plan = Self { profile_type, series, warnings: Vec::new() };
        plan.keep_one_unit();
        if !selector.names("source") {
            plan.keep_imports_apart();
            plan.keep_one_source_per_workload();
        }
        plan
    }

    /// The type's own unit, if any series has it.
    fn keep_one_unit(&mut self) {
        let mut units: BTreeSet<String> =
            self.series.iter().map(|stored| stored.series.profile_type.unit.clone()).collect();
        let Some(unit) = units.take(&self.profile_type.unit).or_else(|| units.pop_first()) else {
            return;
        };
        self.series.retain(|stored| stored.series.profile_type.unit == unit);
        if let Some(other) = units.first() {
            self.warnings.push(format!(
                "shows the series in {unit} and leaves out those in {other} (select them by label)"
            ));
        }
        self.profile_type.unit = unit;
    }

    /// A file was recorded at another time or place, so it is no part of what is running.
    fn keep_imports_apart(&mut self) {
        let is_import = |stored: &StoredSeries| label(&stored.series, "source") == "import";
        let with_samples = || self.series.iter().filter(|stored| stored.total > 0);
        if with_samples().any(is_import) && !with_samples().all(is_import) {
            self.series.retain(|stored| !is_import(stored));
            self.warnings.push(
                r#"leaves imported files out of live data (select source="import" to see them)"#
                    .into(),
            );
        }
    }

    /// The same CPU time can arrive from several sources, and must count once.
    fn keep_one_source_per_workload(&mut self) {
        let mut sources = BTreeMap::<String, BTreeSet<(usize, String)>>::new();
        for stored in self.series.iter().filter(|stored| stored.total > 0) {
            let source = label(&stored.series, "source");
            let rank = SOURCES.iter().position(|&known| known == source).unwrap_or(SOURCES.len());
            sources.entry(workload(&stored.series)).or_default().insert((rank, source.into()));
        }
        self.series.retain(|stored| {
            let best = sources.get(&workload(&stored.series)).and_then(BTreeSet::first);
            best.is_none_or(|(_, best)| best == label(&stored.series, "source"))
        });
        let mut choices = BTreeMap::<(&str, &str), Vec<&str>>::new();
        for (workload, sources) in &sources {
            let mut sources = sources.iter().map(|(_, source)| source.as_str());
            let taken = sources.next().unwrap_or_default();
            sources.for_each(|left| choices.entry((taken, left)).or_default().push(workload));
        }
        for ((taken, left), workloads) in choices {
            let mut names = workloads[..workloads.len().min(MAX_NAMED_WORKLOADS)].join(", ");
            if workloads.len() > MAX_NAMED_WORKLOADS {
                names += &format!(" and {} more", workloads.len() - MAX_NAMED_WORKLOADS);
            }
            self.warnings.push(format!(
                "took source={taken:?} for {names}, so that nothing counts twice \
                 (select source={left:?} to see that one)"
            ));
        }
    }
}

fn label<'a>(series: &'a Series, name: &str) -> &'a str {
    series.labels.get(name).map_or("", String::as_str)
}

/// Outside Kubernetes, a container or a service is a workload of its own.
fn workload(series: &Series) -> String {
    let names = ["workload", "pod", "container", "unit"].map(|name| label(series, name));
    let name = names.into_iter().find(|name| !name.is_empty()).unwrap_or("(no workload)");
    match label(series, "namespace") {
        "" => name.to_owned(),
        namespace => format!("{namespace}/{name}"),
    }
}
