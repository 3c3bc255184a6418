//! A flame graph in one file, drawn by inferno.

use std::collections::BTreeMap;
use std::io::{self, Write};

use inferno::flamegraph::color::{BackgroundColor, Color, PaletteMap};
use inferno::flamegraph::{self, Options, TextTruncateDirection};
use pilotlight_profile::text::printable;
use pilotlight_profile::{Frame, FrameKind, Profile};

use super::{folded, top};
use crate::analysis::{Analysis, StackFilter, Viewport};
use crate::call_tree::{CallTree, Node};

/// A frame narrower than this part of the whole is not drawn.
const NARROWEST: u128 = 10_000;
/// The narrowest frames of a larger differential graph are merged.
const MAX_DIFFERENCE_NODES: usize = 50_000;

pub(super) fn write(
    profile: &Profile,
    title: Option<&str>,
    out: &mut impl Write,
) -> io::Result<()> {
    let (scale, _) = scale(profile.total(), &profile.profile_type().unit);
    let mut tree = CallTree::of_functions(profile);
    drop_narrow(&mut tree.nodes, profile.total() / NARROWEST);
    let names: Vec<_> = tree.labels.iter().map(|label| escape(label)).collect();
    let mut palette = PaletteMap::default();
    for (frame, name) in tree.functions.iter().zip(&names) {
        palette.insert(name, colour(frame));
    }
    let mut lines = Vec::new();
    // What rounding takes from one stack goes to the next, so a long tail keeps its width.
    let mut carry = scale / 2;
    tree.try_for_each_stack(|path, value| {
        let path: Vec<&str> = path.iter().map(|&function| &*names[function]).collect();
        let value = value.saturating_add(carry);
        carry = value % scale;
        lines.push(format!("{} {}", path.join(";"), value / scale));
        Ok(())
    })?;
    draw(profile, title, lines, Some(&mut palette), out)
}

/// Frames are as wide as in `profile`, and red where their own share has grown.
pub(super) fn write_difference(
    base: &Profile,
    profile: &Profile,
    title: Option<&str>,
    out: &mut impl Write,
) -> io::Result<()> {
    let graph = Analysis::new(profile, Some(base), &StackFilter::default());
    let graph = graph.flame_graph(&Viewport::new(MAX_DIFFERENCE_NODES));
    let (scale, _) = scale(profile.total(), &profile.profile_type().unit);
    let factors = [base, profile].map(|side| profile.total() as f64 / side.total().max(1) as f64);
    let (mut path, mut values) = (Vec::new(), BTreeMap::new());
    for node in graph.nodes() {
        path.truncate(node.depth);
        path.push(escape(node.name));
        let own = [node.base_own, node.own];
        if own != [0; 2] {
            let scaled = |side: usize| (own[side] as f64 * factors[side] / scale as f64).round();
            values.insert(path.join(";"), [0, 1].map(|side| scaled(side) as u128));
        }
    }
    let lines = values.into_iter().map(|(stack, [base, new])| format!("{stack} {base} {new}"));
    draw(profile, title, lines.collect(), None, out)
}

fn draw(
    profile: &Profile,
    title: Option<&str>,
    lines: Vec<String>,
    palette: Option<&mut PaletteMap>,
    out: &mut impl Write,
) -> io::Result<()> {
    if profile.total() == 0 {
        let empty = r#"<svg xmlns="http://www.w3.org/2000/svg" width="1200" height="60">"#;
        return writeln!(out, r#"{empty}<text x="20" y="35">No samples</text></svg>"#);
    }
    let mut options = Options::default();
    options.title =
        title.map_or_else(|| top::title(profile), |title| printable(title).into_owned());
    options.subtitle = top::shares(profile);
    options.count_name = scale(profile.total(), &profile.profile_type().unit).1;
    options.deterministic = true;
    options.bgcolors = Some(BackgroundColor::Flat(Color::new(255, 255, 255)));
    options.text_truncate_direction = TextTruncateDirection::Right;
    options.palette_map = palette;
    flamegraph::from_lines(&mut options, lines.iter().map(String::as_str), out)
}

/// The divisor and unit that keep tooltips readable, and sums within inferno's 64 bits.
fn scale(total: u128, unit: &str) -> (u128, String) {
    const MAX_SUM: u128 = 1 << 52;
    match unit {
        "nanoseconds" if (1_000_000_000..MAX_SUM * 1_000_000).contains(&total) => {
            // From a second up, a millisecond is about a pixel at most.
            (1_000_000, "ms".into())
        }
        _ if total < MAX_SUM => (1, printable(unit).into_owned()),
        _ => {
            let digits = (total / MAX_SUM).ilog10() + 1;
            (10u128.pow(digits), format!("x 1e{digits} {}", printable(unit)))
        }
    }
}

/// Gives the weight of narrow nodes to their parents, so that memory follows what is drawn.
fn drop_narrow(nodes: &mut Vec<Node>, narrowest: u128) {
    nodes.retain(|node| node.depth == 0 || node.total >= narrowest);
    let mut path: Vec<usize> = Vec::new();
    for index in 0..nodes.len() {
        let Node { depth, total, .. } = nodes[index];
        nodes[index].own = total;
        path.truncate(depth);
        if let Some(&parent) = path.last() {
            nodes[parent].own = nodes[parent].own.saturating_sub(total);
        }
        path.push(index);
    }
}

/// inferno would read the end of `worker 2` as a count, and `# x` as a comment.
fn escape(name: &str) -> String {
    let name = folded::escape(name);
    let numbered = name.rsplit_once(' ').is_some_and(|(_, end)| end.parse::<f64>().is_ok());
    if numbered || name.starts_with("# ") { name.replace(' ', "\u{a0}") } else { name }
}

/// The program's own named code gets warm colours, light enough to read black text on.
fn colour(frame: &Frame<'_>) -> Color {
    let [a, b, ..] = crc32fast::hash(frame.name().as_bytes()).to_le_bytes();
    match frame.kind {
        FrameKind::Process => Color::new(176, 190, 197),
        FrameKind::Kernel => Color::new(120 + a / 8, 175 + a / 8, 235),
        _ if frame.name().starts_with('[') => Color::new(214, 214, 214),
        _ => Color::new(240 + b / 16, 145 + a / 3, 80 + b / 6),
    }
}
