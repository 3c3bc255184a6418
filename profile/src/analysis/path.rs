//! Finds a call path by its ID: a hash of its functions, which fits in a URL at any depth. The web
//! page works out the same hash, in `flame/tree.ts`, and links hold it, so it cannot change.

use super::Analysis;
use super::bars::{MAX_STEPS, Member};
use super::functions::identity;
use super::tree::ROOT;
use crate::Frame;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
struct Hash(u32, u32);

impl Hash {
    /// Two numbers in base 36, with a hyphen between them.
    fn parse(id: &str) -> Option<Self> {
        let (a, b) = id.split_once('-')?;
        Some(Self(u32::from_str_radix(a, 36).ok()?, u32::from_str_radix(b, 36).ok()?))
    }

    fn mix(self, Self(a, b): Self) -> Self {
        Self(
            (self.0 ^ (self.0 >> 15) ^ a).wrapping_mul(0x2c1b_3c6d),
            (self.1 ^ (self.1 >> 13)).wrapping_add(b).wrapping_mul(0x297a_2d39),
        )
    }

    fn of(frame: &Frame<'_>) -> Self {
        let (name, module, kind, file) = identity(frame);
        let kind = format!("{kind:?}").to_lowercase();
        let text = [name, &kind, module, file].join("\0");
        text.encode_utf16().fold(Self(1, 2), |hash, unit| hash.mix(Self(unit.into(), unit.into())))
    }
}

/// The functions of the path, from the top row down.
pub(super) fn find(
    analysis: &mut Analysis<'_>,
    top_row: &[Member],
    invert: bool,
    id: &str,
) -> Option<Vec<u32>> {
    let wanted = Hash::parse(id)?;
    let of_frame = analysis.functions.of_each_frame();
    let hashes: Vec<Hash> =
        (0..analysis.functions.count()).map(|it| Hash::of(&analysis.functions.get(it))).collect();
    let tree = &analysis.tree;
    let mut pending: Vec<_> = top_row.iter().map(|it| (it.node, 0, Hash::default())).collect();
    let mut path = Vec::new();
    for _ in 0..MAX_STEPS {
        let (node, depth, above) = pending.pop()?;
        let function = of_frame[tree.frame(node) as usize];
        let hash = above.mix(hashes[function as usize]);
        path.truncate(depth);
        path.push(function);
        if hash == wanted {
            return Some(path);
        }
        if !invert {
            pending.extend(tree.children(node).map(|child| (child, depth + 1, hash)));
        } else if tree.parent(node) != ROOT {
            pending.push((tree.parent(node), depth + 1, hash));
        }
    }
    None
}
