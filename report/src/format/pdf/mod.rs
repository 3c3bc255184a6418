//! A call graph on one page: boxes sized by their own value, and arrows weighted by what flows
//! through them.

mod canvas;
mod graph;
mod place;

use std::io::{self, Write};

use pilotlight_profile::Profile;
use svg2pdf::{ConversionOptions, PageOptions, usvg};

use self::graph::Graph;
use super::top::{self, shares};
use crate::quantity;

pub(super) fn write(
    profile: &Profile,
    title: Option<&str>,
    out: &mut impl Write,
) -> io::Result<()> {
    let graph = Graph::new(profile);
    let amount = |value: u128| {
        let share = value as f64 * 100.0 / graph.total.max(1) as f64;
        format!("{} ({share:.1}%)", quantity(value, &profile.profile_type().unit))
    };
    let mut legend: Vec<String> = title.map(String::from).into_iter().collect();
    legend.push(top::title(profile));
    legend.extend(shares(profile));
    legend.push(format!(
        "Showing {} of {} functions, which themselves account for {}",
        graph.nodes.len(),
        graph.functions,
        amount(graph.nodes.iter().fold(0, |sum, node| node.own.saturating_add(sum))),
    ));
    legend.push(
        "A box gives its own value, of that with its callees. Dotted arrows pass hidden functions."
            .into(),
    );
    let svg = place::draw(&graph, &profile.profile_type().unit, amount).finish(&legend);

    let mut options = usvg::Options { font_family: "DejaVu Sans".into(), ..Default::default() };
    let font = std::sync::Arc::new(dejavu::sans::regular());
    options.fontdb_mut().load_font_source(usvg::fontdb::Source::Binary(font));
    let tree = usvg::Tree::from_str(&svg, &options).map_err(io::Error::other)?;
    let pdf = svg2pdf::to_pdf(&tree, ConversionOptions::default(), PageOptions::default());
    out.write_all(&pdf.map_err(|error| io::Error::other(error.to_string()))?)
}
