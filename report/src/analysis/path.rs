//! Finds a call path by its ID: a hash of its functions, which fits in a URL at any depth. The web
//! page mixes each function's hash in the same way, in `flame/tree.ts`. Links hold the result.

use super::Analysis;
use super::bars::{MAX_STEPS, Member};
use super::tree::ROOT;
use crate::function::{Function, is_scripted};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize)]
pub(crate) struct Hash(u32, u32);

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

    pub(crate) fn of(Function { name, frame, .. }: &Function<'_>) -> Self {
        let file = if is_scripted(frame) { frame.file } else { "" };
        let text = [&**name, frame.kind.into(), frame.module, file].join("\0");
        text.encode_utf16().fold(Self(1, 2), |hash, unit| hash.mix(Self(unit.into(), unit.into())))
    }
}

/// The functions of the path, from the top row down.
pub(super) fn find(
    analysis: &Analysis<'_>,
    top_row: &[Member],
    invert: bool,
    id: &str,
) -> Option<Vec<u32>> {
    let wanted = Hash::parse(id)?;
    let hashes = Vec::from_iter(analysis.functions.all().iter().map(Hash::of));
    let tree = &analysis.tree;
    let mut pending: Vec<_> =
        top_row.iter().map(|member| (member.node, 0, Hash::default())).collect();
    let mut path = Vec::new();
    for _ in 0..MAX_STEPS {
        let (node, depth, above) = pending.pop()?;
        let function = analysis.functions.of(tree.frame(node));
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
