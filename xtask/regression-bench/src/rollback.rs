//! Sends a rollout and its rollback to a real collector, which alone chooses what to compare.

use anyhow::Result;
use jiff::Timestamp;
use pilotlight_profile::{Block, Labels, Sample, StackCopier};
use pilotlight_proto::v1::insight_service_client::InsightServiceClient;
use pilotlight_proto::v1::{ListRolloutsRequest, Rollout};
use pilotlight_rig::{Collector, wait_for};
use soak::sender;

use crate::program::{INTERVAL, Program, Sides, slice};

/// Gives the judged rollout and the judged rollback. If the pods `keep_names`, as a StatefulSet's
/// do, the old image goes on with its series.
pub(crate) fn roll_out_and_back(
    collector: &Collector,
    workload: &str,
    program: &Program,
    sides: &Sides,
    keep_names: bool,
) -> Result<[Rollout; 2]> {
    // In one batch, so that no verdict from before the rollback can be left standing.
    let block = history(workload, program, sides, keep_names).encode()?;
    sender::push(&collector.url(), sender::batch(&[], 0, block))?;

    let runtime = sender::runtime()?;
    let mut insights =
        InsightServiceClient::new(runtime.block_on(sender::connect(&collector.url()))?);
    wait_for("the rollout and its rollback to be judged", || {
        let list = runtime.block_on(insights.list_rollouts(ListRolloutsRequest::default()))?;
        let mut rollouts = list.into_inner().rollouts;
        rollouts.retain(|rollout| rollout.workload == workload && !rollout.method.is_empty());
        rollouts.reverse();
        Ok(rollouts.try_into().ok())
    })
}

/// The base, the new side and the base again, up to now.
fn history(workload: &str, program: &Program, sides: &Sides, keep_names: bool) -> Block {
    let mut block = Block::default();
    let mut copier = StackCopier::new(&program.stacks);
    let intervals = sides.base[0].len();
    // The collector leaves out the first third of a pod's life, which the recordings lack.
    let life = Vec::from_iter((0..intervals / 2).chain(0..intervals));
    let mut start = Timestamp::now() - INTERVAL * (3 * life.len()) as i32;
    for (generation, (image, pods)) in
        [("app:1", &sides.base), ("app:2", &sides.new), ("app:1", &sides.base)].iter().enumerate()
    {
        let generation = if keep_names { 0 } else { generation };
        for &interval in &life {
            for (number, pod) in pods.iter().enumerate() {
                let name = format!("{workload}-{generation}-{number}");
                let labels = [("workload", workload), ("pod", &name), ("image", image)];
                let labels = Labels::from(labels.map(|(name, value)| (name.into(), value.into())));
                let copy = |sample: &Sample| {
                    let stack = copier.copy(sample.stack, &mut block.stacks);
                    Sample::new(stack, sample.count, sample.value)
                };
                let samples = pod[interval].iter().map(copy).collect();
                block.slices.push(slice(labels, start, samples));
            }
            start += INTERVAL;
        }
    }
    block
}
