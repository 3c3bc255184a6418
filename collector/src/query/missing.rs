//! The files in which a selection has frames without names, by what those frames cost.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use pilotlight_compact::Summed;
use pilotlight_profile::debug_files::lacks_symbol;
use pilotlight_profile::table::IndexMap;
use pilotlight_profile::{Block, FrameId, Sample, Stacks};
use pilotlight_proto::v1::{MissingSymbols, UnnamedFile};

use super::scan::{Feeding, Needs, Part, Scan, Sink, SumSink};
use super::{Querier, Result, Selection};
use crate::store::PartitionId;

const MAX_FILES: usize = 1000;
const MAX_WORKLOADS: usize = 20;

/// Costs by a file's name and build ID.
struct Files {
    scan: Arc<Scan>,
    costs: IndexMap<(String, String), Cost>,
}

#[derive(Default)]
struct Cost {
    /// Of the samples that end in one of its unnamed frames.
    own: u128,
    /// Of those that have any.
    totals: BTreeMap<PartitionId, u128>,
}

impl Files {
    fn add(&mut self, stacks: &Stacks, samples: impl Iterator<Item = (PartitionId, Sample)>) {
        let file_of = |id: u32| {
            let frame = Some(stacks.get(FrameId(id))).filter(lacks_symbol)?;
            let entry = self.costs.entry((frame.module.to_owned(), frame.build_id.to_owned()));
            let index = entry.index();
            entry.or_default();
            Some(index)
        };
        let files = Vec::from_iter((0..stacks.frames.len() as u32).map(file_of));
        if files.iter().all(Option::is_none) {
            return;
        }
        let mut in_stack = Vec::new();
        for (partition, Sample { stack, value, .. }) in samples {
            in_stack.clear();
            for (depth, frame) in stacks.walk(stack).enumerate() {
                let Some(file) = files[frame.0 as usize] else { continue };
                if !in_stack.contains(&file) {
                    in_stack.push(file);
                    let cost = &mut self.costs[file];
                    cost.own = cost.own.saturating_add(if depth == 0 { value } else { 0 });
                    let total = cost.totals.entry(partition).or_default();
                    *total = total.saturating_add(value);
                }
            }
        }
    }

    fn finish(self) -> Vec<UnnamedFile> {
        let Self { scan, costs } = self;
        let workloads = HashMap::<_, _>::from_iter(scan.members().iter().map(|member| {
            let labels = ["namespace", "workload"].map(|name| member.series.labels.get(name));
            let names = Vec::from_iter(labels.into_iter().flatten().map(String::as_str));
            (member.partition, names.join("/"))
        }));
        let to_total = scan.recorded_for_all().to_total();
        let row = |((name, build_id), Cost { own, totals }): ((String, String), Cost)| {
            let mut totals = Vec::from_iter(totals);
            totals.sort_by_key(|&(_, total)| Reverse(total));
            let total = totals.iter().fold(0u128, |sum, (_, total)| sum.saturating_add(*total));
            let names = totals.iter().filter_map(|(partition, _)| workloads.get(partition));
            let names = names.filter(|name| !name.is_empty()).take(MAX_WORKLOADS);
            (total > 0).then(|| UnnamedFile {
                self_value: to_total.of(own) as f64,
                total_value: to_total.of(total) as f64,
                workloads: names.cloned().collect(),
                has_debug_file: scan.naming.has_file_of(&build_id),
                name,
                build_id,
            })
        };
        let mut files = Vec::from_iter(costs.into_iter().filter_map(row));
        files.sort_by(|a, b| {
            b.self_value.total_cmp(&a.self_value).then(b.total_value.total_cmp(&a.total_value))
        });
        files
    }
}

impl Sink for Files {
    fn add_block(&mut self, block: Block, parts: &[Part]) {
        let scan = self.scan.clone();
        let samples = block.slices.into_iter().zip(parts).flat_map(|(slice, part)| {
            std::iter::repeat(scan.members()[part.member].partition).zip(slice.samples)
        });
        self.add(&block.stacks, samples);
    }

    fn memory_bytes(&self) -> usize {
        let of_file = |((name, build_id), cost): (&(String, String), &Cost)| {
            512 + name.len() + build_id.len() + 64 * cost.totals.len()
        };
        self.costs.iter().map(of_file).sum()
    }
}

impl SumSink for Files {
    fn add_sums(&mut self, summed: Summed, partition: PartitionId) {
        self.add(&summed.stacks, std::iter::repeat(partition).zip(summed.samples()));
    }
}

impl Querier {
    /// What is still unnamed once the stored debug files have been used.
    pub(crate) async fn missing_symbols(&self, selection: &Selection) -> Result<MissingSymbols> {
        let missing = self.scan(selection, Needs::default(), async |scan| {
            let empty = Files { scan: scan.clone(), costs: IndexMap::default() };
            let mut files = scan.feed_sums(empty, &Feeding::ALL).await?.finish();
            let (_, mut warnings) = scan.finish(&self.metrics);
            if files.len() > MAX_FILES {
                let more = files.split_off(MAX_FILES).len();
                warnings.push(format!("{more} cheaper files are left out (select fewer series)"));
            }
            Ok(MissingSymbols {
                r#type: scan.profile_type.name.clone(),
                unit: scan.profile_type.unit.clone(),
                total: scan.total(&Vec::from_iter(scan.present())) as f64,
                files,
                warnings,
            })
        });
        let mut missing = missing.await?;
        if missing.total == 0.0 {
            missing.warnings.push(self.why_empty(selection).await?.message);
        }
        Ok(missing)
    }
}
