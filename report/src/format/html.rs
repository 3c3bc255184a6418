//! A flame graph in one page that needs no network.

use std::io::{self, Write};

use pilotlight_profile::Profile;
use pilotlight_profile::text::{printable, write_json};
use serde::Serialize;

use super::{Page, top};
use crate::analysis::{Analysis, StackFilter, Viewport};
use crate::timeline::TimelineView;
use crate::{BaseSummary, FlameGraph, Summary};

/// The smallest frames of a larger graph are merged.
const MAX_NODES: usize = 200_000;
/// The page may run and style itself, and load nothing.
const POLICY: &str = "default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'";

/// The HTTP API's flame graph, with a title.
#[derive(Serialize)]
struct Data<'a> {
    title: &'a str,
    #[serde(flatten)]
    summary: Summary,
    #[serde(skip_serializing_if = "Option::is_none")]
    base: Option<BaseSummary>,
    #[serde(flatten)]
    graph: FlameGraph,
    #[serde(skip_serializing_if = "Option::is_none")]
    timeline: Option<&'a TimelineView>,
}

pub(super) fn write(
    profile: &Profile,
    base: Option<&Profile>,
    page: &Page<'_>,
    out: &mut impl Write,
) -> io::Result<()> {
    let title =
        page.title.map_or_else(|| top::title(profile), |given| printable(given).into_owned());
    let summary = Summary::new(profile, profile.total(), page.notes.to_vec());
    let graph = Analysis::new(profile, base, &StackFilter::default())
        .flame_graph(&Viewport::new(MAX_NODES));
    let base = base.map(|base| BaseSummary {
        summary: Summary::new(base, base.total(), Vec::new()),
        scale: profile.total().max(1) as f64 / base.total().max(1) as f64,
    });
    let data = Data { title: &title, summary, base, graph, timeline: page.timeline };
    let title = title.replace('&', "&amp;").replace('<', "&lt;");
    let Page { script, style, .. } = page;
    write!(
        out,
        r#"<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="{POLICY}">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{title}</title>
<style>{style}</style>
</head>
<body>
<noscript>This report needs JavaScript. If a server forbids that, save the file and open it.</noscript>
<script type="application/json" id="profile">"#
    )?;
    write_json(InScript(&mut *out), &data)?;
    writeln!(out, "</script>\n<script>{script}</script>\n</body>\n</html>")
}

/// Only a `<` can end a script element or begin a comment in it. JSON has them only in strings.
struct InScript<W>(W);

impl<W: Write> Write for InScript<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        for (index, part) in bytes.split(|&byte| byte == b'<').enumerate() {
            self.0.write_all(if index == 0 { b"" } else { br"\u003c" })?;
            self.0.write_all(part)?;
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}
