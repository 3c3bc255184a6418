//! Adds up a scope's stacks.

use std::sync::Arc;

use futures_util::{StreamExt, stream};
use pilotlight_profile::Profile;
use pilotlight_profile::compact::{Coverage, Dictionary, Outline, Sums};
use tokio::task::{JoinError, spawn_blocking};

use super::fetch::in_order;
use super::scope::Scope;
use super::unreadable::Unreadable;
use super::{QueryError, check_size};
use crate::store::{ListedBlock, Store};

/// Dictionaries that are in memory at one time.
const CONCURRENT_GROUPS: usize = 2;

/// A level is still value times milliseconds.
#[derive(Debug)]
pub(super) struct Sum {
    pub(super) profile: Profile,
    pub(super) coverage: Coverage,
    pub(super) unreadable: Unreadable,
}

/// The blocks that have one dictionary, added up.
#[derive(Default)]
struct Group {
    sums: Option<(Sums, Dictionary)>,
    coverage: Coverage,
    unreadable: Unreadable,
}

/// Between steps, a query whose client has left is dropped.
pub(super) async fn merge(store: &Store, scope: Arc<Scope>) -> Result<Sum, QueryError> {
    let profile = Profile::new(scope.profile_type.clone());
    let mut sum = Sum { profile, coverage: Coverage::default(), unreadable: Unreadable::default() };

    let groups = scope.by_dictionary();
    let added: Vec<_> = groups.iter().map(|blocks| add_group(store, &scope, blocks)).collect();
    let mut added = stream::iter(added).buffered(CONCURRENT_GROUPS).boxed();
    for blocks in &groups {
        let Some(group) = added.next().await.transpose()? else { break };
        let place = blocks[0].row.place;
        sum.coverage.add(&group.coverage);
        sum.unreadable.append(group.unreadable);
        let Some((sums, dictionary)) = group.sums else { continue };
        let step = move || {
            sum.unreadable.check(place, sums.merge_into(&mut sum.profile, dictionary));
            check_size(&sum.profile).map(|()| sum)
        };
        sum = spawn_blocking(step).await??;
    }

    let segments = scope.raw_blocks();
    let mut reads = in_order(segments.iter().map(|blocks| store.read_blocks(blocks)).collect());
    for blocks in segments.clone() {
        let (Some(read), scope) = (reads.next().await, scope.clone()) else { break };
        let step = move || {
            let stored =
                read.inspect_err(|it| blocks.iter().for_each(|&b| sum.unreadable.note(b, it)));
            for (place, bytes) in blocks.iter().zip(stored.unwrap_or_default()) {
                if let Some((block, times)) = sum.unreadable.check(*place, scope.decode_raw(&bytes))
                {
                    times.iter().for_each(|time| sum.coverage.add(time));
                    sum.profile.merge(&block, |_| true);
                    check_size(&sum.profile)?;
                }
            }
            Ok::<_, QueryError>(sum)
        };
        sum = spawn_blocking(step).await??;
    }
    Ok(sum)
}

async fn add_group(
    store: &Store,
    scope: &Scope,
    blocks: &[&ListedBlock],
) -> Result<Group, QueryError> {
    let dictionary = async {
        let parts = scope.dictionary(store, blocks[0]).await;
        spawn_blocking(move || parts?.decode()).await
    };
    let outlines = blocks.iter().filter_map(|block| Outline::decode(&block.outline).ok());
    let keys = outlines.map(|outline| outline.keys).max().unwrap_or(0);
    // Two threads add up every other block.
    let half = |first| {
        add_blocks(store, scope, blocks[first..].iter().step_by(2).copied().collect(), keys)
    };
    let (dictionary, (mut sums, mut group), (more, other)) =
        tokio::try_join!(dictionary, half(0), half(1))?;
    group.coverage.add(&other.coverage);
    group.unreadable.append(other.unreadable);
    let sums = spawn_blocking(move || (sums.absorb(&more), sums).1).await?;
    match dictionary {
        Ok((dictionary, _)) => group.sums = Some((sums, dictionary)),
        Err(cause) => {
            blocks.iter().for_each(|block| group.unreadable.note(block.row.place, &cause));
            group.coverage = Coverage::default();
        }
    }
    Ok(group)
}

async fn add_blocks(
    store: &Store,
    scope: &Scope,
    blocks: Vec<&ListedBlock>,
    keys: usize,
) -> Result<(Sums, Group), JoinError> {
    let (mut sums, mut group) = (Sums::new(keys), Group::default());
    let mut fetched = in_order(blocks.iter().map(|it| scope.runs(store, it, None)).collect());
    for block in &blocks {
        let (Some(runs), place) = (fetched.next().await, block.row.place) else { break };
        let Some(runs) = group.unreadable.check(place, runs) else { continue };
        group.coverage.add(&runs.coverage);
        let added;
        let add = move || (runs.for_each(|_, run| sums.add(run)), sums);
        (added, sums) = spawn_blocking(add).await?;
        group.unreadable.check(place, added);
    }
    Ok((sums, group))
}
