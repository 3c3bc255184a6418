//! Keeps the running captures in line with the collector's orders, by their IDs.

use std::collections::BTreeMap;
use std::sync::Arc;

use pilotlight_proto::go::ENGINE;
use pilotlight_proto::v1::Order;
use tokio_util::sync::CancellationToken;

use super::engines::go::Go;
use super::engines::past::Past;
use super::engines::sampling::Sampling;
use super::supervisor::run;
use super::{Key, Node};

/// The captures that have begun, by ID. One stays here after its end until it is no longer ordered,
/// so that it runs once.
pub(super) type Runs = BTreeMap<u64, CancellationToken>;

/// Starts the captures that are new among `orders`, and cancels those that are no longer wanted.
pub(super) fn reconcile(node: &Arc<Node>, runs: &mut Runs, orders: Vec<Order>) {
    let mut unordered = std::mem::take(runs);
    for mut order in orders {
        let Ok(capture) = u64::from_str_radix(&order.capture_id, 16) else { continue };
        let running = unordered.remove(&capture);
        let cancel = running.clone().unwrap_or_default();
        if order.cancelled {
            cancel.cancel();
        }
        if running.is_none() {
            // The agent before this one may have left their results.
            order.targets.retain(|target| !node.outbox.has(Key { capture, index: target.index }));
            let (node, cancel) = (node.clone(), cancel.clone());
            match order.engine.as_str() {
                ENGINE => tokio::spawn(run::<Go>(node, capture, order, cancel)),
                _ if order.duration_nanos == 0 => {
                    tokio::spawn(run::<Past>(node, capture, order, cancel))
                }
                _ => tokio::spawn(run::<Sampling>(node, capture, order, cancel)),
            };
        }
        runs.insert(capture, cancel);
    }
    unordered.values().for_each(CancellationToken::cancel);
}
