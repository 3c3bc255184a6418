//! A flame graph as Pyroscope lays it out: a row of numbers for each depth.
//!
//! A bar is its gap from the end of the bar before it in the row, its total, its self value, and the
//! index of its name. A comparison has the first three for the base, and then again for the other side.
//!
//! ```text
//! [total         10]     0,10,0,0
//! [A             10]     0,10,2,1
//!    [B    5][C   3]     2,5,5,2,  0,3,3,3
//! ```

use pilotlight_profile::Profile;
use pilotlight_profile::table::IndexSet;
use pilotlight_report::analysis::{Analysis, StackFilter, Viewport};

use crate::memory;
use crate::query::QueryError;

const DEFAULT_NODES: usize = 16_384;
/// Grafana numbers the names in 16 bits, and the root has one too.
const MAX_NODES: usize = u16::MAX as usize;
/// Of one side of a bar, here and in JSON.
const BAR_BYTES: usize = 256;
const ROOT: &str = "total";

pub(super) struct Levels {
    /// The first is the root's.
    pub(super) names: Vec<String>,
    pub(super) rows: Vec<Vec<i64>>,
    /// Of both sides together.
    pub(super) total: i64,
    pub(super) max_self: i64,
}

/// Its values are the base's, then the profile's.
struct Bar<'a> {
    depth: usize,
    name: &'a str,
    own: [i64; 2],
    total: [i64; 2],
}

/// Where one side of a row has got to.
#[derive(Clone, Copy, Default)]
struct Cursor {
    /// Where its last bar ends.
    end: i64,
    /// Where the next bar begins.
    next: i64,
}

impl Levels {
    /// A `max_nodes` of 0 is the default, and a negative one is the limit.
    pub(super) fn new(
        profile: &Profile,
        base: Option<&Profile>,
        max_nodes: i64,
    ) -> Result<Self, QueryError> {
        let max_nodes = match max_nodes {
            0 => DEFAULT_NODES,
            nodes => usize::try_from(nodes).map_or(MAX_NODES, |nodes| nodes.min(MAX_NODES)),
        };
        let sides = Vec::from_iter(base.into_iter().chain([profile]));
        // No bar is wider than this, so all of them fit if it does.
        let total = sides.iter().map(|side| side.total()).fold(0, u128::saturating_add);
        let total = i64::try_from(total).map_err(|_| {
            QueryError::TooLarge("the total is over the limit of Grafana's 64-bit numbers".into())
        })?;
        let bar_count = max_nodes.min(sides.iter().map(|side| side.stacks().stack_count()).sum());
        memory::keep(sides.iter().map(|side| side.analysis_bytes() + bar_count * BAR_BYTES).sum())?;

        let analysis = Analysis::new(profile, base, &StackFilter::default());
        let graph = analysis.flame_graph(&Viewport::new(max_nodes));
        let root = Bar { depth: 0, name: ROOT, own: [0; 2], total: [0; 2] };
        let bars = graph.nodes().map(|node| Bar {
            depth: node.depth + 1,
            name: node.name,
            own: [node.base_own as i64, node.own as i64],
            total: [0; 2],
        });
        let mut bars = Vec::from_iter(std::iter::once(root).chain(bars));
        add_up(&mut bars);
        Ok(Self::lay_out(&bars, if base.is_some() { &[0, 1] } else { &[1] }, total))
    }

    fn lay_out(bars: &[Bar<'_>], sides: &[usize], total: i64) -> Self {
        let depths = bars.iter().map(|bar| bar.depth + 1).max().unwrap_or(0);
        let mut rows = vec![Vec::new(); depths];
        let mut cursors = vec![[Cursor::default(); 2]; depths + 1];
        let mut names = IndexSet::default();
        for bar in bars {
            for &side in sides {
                let Cursor { end, next: start } = cursors[bar.depth][side];
                rows[bar.depth].extend([start - end, bar.total[side], bar.own[side]]);
                let end = start + bar.total[side];
                cursors[bar.depth][side] = Cursor { end, next: end };
                // A bar's own value lies to the left of its children.
                cursors[bar.depth + 1][side].next = start + bar.own[side];
            }
            rows[bar.depth].push(names.insert_full(bar.name).0 as i64);
        }
        let max_self = bars.iter().flat_map(|bar| bar.own).max().unwrap_or(0);
        Self { names: names.into_iter().map(String::from).collect(), rows, total, max_self }
    }
}

/// Sets the totals of bars that are in pre-order.
fn add_up(bars: &mut [Bar<'_>]) {
    // For each depth, the sum of the bars that have yet to meet their parent.
    let mut pending = vec![[0; 2]; bars.len() + 1];
    for bar in bars.iter_mut().rev() {
        let children = std::mem::take(&mut pending[bar.depth + 1]);
        bar.total = [0, 1].map(|side| bar.own[side] + children[side]);
        pending[bar.depth] = [0, 1].map(|side| pending[bar.depth][side] + bar.total[side]);
    }
}
