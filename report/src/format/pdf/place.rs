//! Words the boxes of a graph, and has layout-rs place them.

use std::cmp::Reverse;

use layout::core::base::Orientation::TopToBottom;
use layout::core::geometry::{Point, Position};
use layout::core::style::StyleAttr;
use layout::std_shapes::shapes::{Arrow, Element, ShapeKind};
use layout::topo::layout::VisualGraph;
use pilotlight_profile::FrameKind;
use pilotlight_profile::text::printable;

use super::canvas::{Canvas, Card, Stroke, text_width};
use super::graph::{Edge, Graph, Node};
use crate::quantity;

const LINE_CHARS: usize = 24;
const MAX_LINES: usize = 4;

pub(super) fn draw(graph: &Graph<'_>, unit: &str, amount: impl Fn(u128) -> String) -> Canvas {
    let share = |value: u128| value as f64 / graph.total.max(1) as f64;
    let largest = graph.nodes.iter().map(|node| node.own).max().unwrap_or(0).max(1);
    let mut canvas = Canvas::default();
    let mut layout = VisualGraph::new(TopToBottom);
    // Its checks try every path through the graph.
    layout.dag.set_validate(false);
    let mut handles = Vec::new();
    for node in &graph.nodes {
        let mut lines = name_lines(node);
        lines.extend((node.own > 0).then(|| amount(node.own)));
        if node.own != node.total {
            let own = if node.own == 0 { "0 " } else { "" };
            lines.push(format!("{own}of {}", amount(node.total)));
        }
        let font = 10.0 + 16.0 * (node.own as f64 / largest as f64).sqrt();
        let width = lines.iter().map(|line| text_width(line, font)).fold(0.0, f64::max);
        let size = Point::new(width + 12.0, lines.len() as f64 * font * 1.2 + 10.0);
        let (shape, look) = (ShapeKind::new_box(""), StyleAttr::simple());
        let mut element = Element::create(shape, look, TopToBottom, size);
        element.pos = Position::new(Point::zero(), size, Point::zero(), Point::new(14.0, 44.0));
        element.properties = Some(canvas.cards.len().to_string());
        canvas.cards.push(Card { lines, font, share: share(node.total) });
        handles.push(layout.add_node(element));
    }
    for (edge, upward) in downwards(graph) {
        let mut arrow = Arrow::simple(&quantity(edge.weight, unit));
        // It leaves room for a square of this size for each character.
        arrow.look.font_size = 6;
        arrow.properties = Some(canvas.strokes.len().to_string());
        canvas.strokes.push(Stroke {
            share: share(edge.weight),
            dotted: edge.indirect,
            upper: edge.caller,
            lower: edge.callee,
            upward,
        });
        layout.add_edge(arrow, handles[edge.caller], handles[edge.callee]);
    }
    if !handles.is_empty() {
        layout.do_it(false, false, false, &mut canvas);
    }
    canvas
}

/// The edges with the lightest of each cycle turned round, and marked so. They come from the top
/// down: in any other order, the layout's own search for cycles can take exponential time.
fn downwards(graph: &Graph<'_>) -> Vec<(Edge, bool)> {
    let mut reaches: Vec<u128> = (0..graph.nodes.len()).map(|node| 1 << node).collect();
    let mut edges = Vec::new();
    for mut edge in graph.edges.iter().copied() {
        let upward = reaches[edge.callee] >> edge.caller & 1 == 1;
        if upward {
            (edge.caller, edge.callee) = (edge.callee, edge.caller);
        }
        let below = reaches[edge.callee];
        reaches
            .iter_mut()
            .filter(|set| **set >> edge.caller & 1 == 1)
            .for_each(|set| *set |= below);
        edges.push((edge, upward));
    }
    edges.sort_by_key(|(edge, _)| Reverse(reaches[edge.caller].count_ones()));
    edges
}

/// A function's name in a few short lines, broken after punctuation where there is some.
fn name_lines(node: &Node<'_>) -> Vec<String> {
    let mut name = &*node.label;
    if node.frame.kind == FrameKind::Go || node.frame.file.ends_with(".s") {
        // The package's name does without its import path.
        let path = name.split(['(', '[']).next().unwrap_or_default();
        name = &name[path.rfind('/').map_or(0, |slash| slash + 1)..];
    }
    let name = printable(name);
    let (mut rest, mut lines) = (&*name, Vec::new());
    while let Some((end, _)) = rest.char_indices().nth(LINE_CHARS + 6) {
        if lines.len() + 1 == MAX_LINES {
            let tail = rest.char_indices().nth_back(LINE_CHARS).map_or(0, |(at, _)| at);
            lines.push(format!("…{}", &rest[tail..]));
            return lines;
        }
        let after = |marks: &[char]| rest[..end].rfind(marks).filter(|&at| at > 2).map(|at| at + 1);
        let at = after(&['.', ':', '/', ' ', ',']).or_else(|| after(&['_', '$', '<', '(']));
        let (line, remainder) = rest.split_at(at.unwrap_or(end));
        lines.push(line.to_owned());
        rest = remainder;
    }
    lines.push(rest.to_owned());
    lines
}
