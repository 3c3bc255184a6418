//! One function, as JSON and as tables: its lines beside their source, its callers and its callees.

use std::io::{self, Write};

use pilotlight_profile::Profile;
use pilotlight_profile::text::percent;
use schemars::JsonSchema;
use serde::Serialize;

use super::top::headline;
use crate::analysis::{Analysis, Call, FunctionDetail, FunctionError, StackFilter};
use crate::source::{self, Excerpt, Version};
use crate::terminal::{Column, Screen, Shorten, Table, style};
use crate::{Summary, costs, quantity};

/// One function of a profile. Its lines are those of one version.
#[derive(Debug, Serialize, JsonSchema)]
pub struct FunctionReport {
    #[serde(flatten)]
    summary: Summary,
    pub function: FunctionDetail,
    /// The builds that its samples come from, costliest first. A file or a capture names none.
    pub versions: Vec<Version>,
    /// The one that `function.lines` and `function.without_line` are of.
    pub version: Option<Version>,
    /// The function's total in that version.
    version_total: u128,
    /// What a reader has to know of lines in the function's language.
    caveat: Option<&'static str>,
    #[serde(skip)]
    headline: String,
    #[serde(skip)]
    unit: String,
    #[serde(skip)]
    whole: u128,
    #[serde(skip)]
    cost: Option<String>,
}

impl FunctionReport {
    pub fn new(
        profile: &Profile,
        filter: &StackFilter,
        name: &str,
        warnings: Vec<String>,
    ) -> Result<Self, FunctionError> {
        let profile = &*filter.prepare(profile);
        let analysis = Analysis::new(profile, None, filter);
        let function = analysis.function(name)?;
        let reading = profile.reading();
        let month = costs::cell(&reading, profile.profile_type(), function.total);
        let cost = month.zip(reading.price).map(|(month, price)| {
            format!("the total costs about {month} a month, at {}", price.basis)
        });
        Ok(Self {
            summary: Summary::new(profile, analysis.total(), warnings),
            versions: Vec::new(),
            version: None,
            version_total: function.total,
            caveat: source::caveat(&function),
            function,
            headline: headline(profile),
            unit: profile.profile_type().unit.clone(),
            whole: profile.total(),
            cost,
        })
    }

    pub fn warnings(&self) -> &[String] {
        &self.summary.warnings
    }

    /// Replaces the lines with those that the function has in one version's part of the profile.
    pub fn take_lines_from(
        &mut self,
        part: &Profile,
        filter: &StackFilter,
    ) -> Result<(), FunctionError> {
        let there =
            Analysis::new(&filter.prepare(part), None, filter).function(&self.function.label)?;
        self.caveat = source::caveat(&there);
        self.version_total = there.total;
        let FunctionDetail { file, start_line, lines, without_line, .. } = there;
        self.function =
            FunctionDetail { file, start_line, lines, without_line, ..self.function.clone() };
        Ok(())
    }

    /// Each table has at most `rows`. `source_from` says where the excerpts were read.
    pub fn write_tables(
        &self,
        (excerpts, source_from): (&[Excerpt], &str),
        rows: Option<usize>,
        screen: Screen,
        out: &mut dyn Write,
    ) -> io::Result<()> {
        let FunctionDetail { label, module, own, total, callers, callees, .. } = &self.function;
        screen.write_styled(out, style::FAINT, &self.headline)?;
        writeln!(out)?;
        screen.write_styled(out, style::STRONG, label)?;
        let [own, total] = [*own, *total]
            .map(|value| format!("{} ({})", quantity(value, &self.unit), share(value, self.whole)));
        let place = if module.is_empty() { String::new() } else { format!(", in {module}") };
        screen.write_prose(out, &format!("self {own}, total {total}{place}"))?;
        self.cost.iter().try_for_each(|cost| screen.write_prose(out, cost))?;
        let rows = rows.unwrap_or(usize::MAX);
        writeln!(out)?;
        self.write_lines(excerpts, source_from, rows, screen, out)?;
        self.write_calls("CALLER", callers, rows, screen, out)?;
        self.write_calls("CALLEE", callees, rows, screen, out)
    }

    fn write_lines(
        &self,
        excerpts: &[Excerpt],
        source_from: &str,
        rows: usize,
        screen: Screen,
        out: &mut dyn Write,
    ) -> io::Result<()> {
        let FunctionDetail { lines, without_line, .. } = &self.function;
        let has_source = excerpts.iter().any(|excerpt| excerpt.problem.is_none());
        let excerpt_of = |file: &str| excerpts.iter().find(|excerpt| excerpt.file == file);
        let path_of = |file: &str| {
            excerpt_of(file).and_then(|found| found.path.clone()).unwrap_or_else(|| file.to_owned())
        };
        let only_file = lines.first().map(|first| &*first.file);
        let only_file = only_file.filter(|&file| lines.iter().all(|line| line.file == file));
        let mut heading = "Lines".to_owned();
        heading.extend(
            only_file.filter(|file| !file.is_empty()).map(|f| format!(" of {}", path_of(f))),
        );
        heading.extend(has_source.then(|| format!(", {source_from}")));
        let part = self.version.as_ref().filter(|_| self.versions.len() > 1);
        heading.extend(
            part.map(|version| format!(", in {} of the total", percent(Some(version.share)))),
        );
        let mut table = Table::new(
            [
                Column::right("SELF"),
                Column::right("TOTAL"),
                Column::right("SHARE").style(style::FIGURE),
                Column::right("LINE").shorten(Shorten::Start, 16),
            ]
            .into_iter()
            .chain(has_source.then(|| Column::left("SOURCE").shorten(Shorten::End, 40))),
        );
        let mut add = |own: u128, total: u128, line: String, text: &str| {
            let [self_cell, total_cell] = [own, total].map(|value| quantity(value, &self.unit));
            table.row([&*self_cell, &total_cell, &share(total, self.version_total), &line, text]);
        };
        for line in lines.iter().take(rows) {
            let text = excerpt_of(&line.file).and_then(|excerpt| excerpt.text_of(line.line));
            let place = match only_file {
                Some(_) => line.line.to_string(),
                None => format!("{}:{}", path_of(&line.file), line.line),
            };
            add(line.own, line.total, place, text.unwrap_or_default().trim_start());
        }
        if without_line.total > 0 {
            add(without_line.own, without_line.total, "unknown".into(), "");
        }
        screen.write_prose(out, &heading)?;
        table.write(screen, out)?;
        write_rest(lines.len(), rows, screen, out)?;
        let problems = excerpts.iter().filter_map(|excerpt| excerpt.problem.as_ref());
        let mut notes = Vec::from_iter(problems.map(|problem| format!("no source: {problem}")));
        notes.dedup();
        notes.extend(self.other_versions(screen).into_iter().chain(self.caveat.map(String::from)));
        notes.iter().try_for_each(|note| screen.write_labelled(out, style::WARNING, "note: ", note))
    }

    fn other_versions(&self, screen: Screen) -> Option<String> {
        const MAX_NAMED: usize = 4;
        let shown = self.version.as_ref().filter(|_| self.versions.len() > 1)?;
        let name =
            |version: &Version| format!("{} ({})", version.short(), percent(Some(version.share)));
        let others = self.versions.iter().filter(|&version| version != shown);
        let others = Vec::from_iter(others.take(MAX_NAMED).map(name)).join(", ");
        let more = if self.versions.len() > MAX_NAMED + 1 { ", …" } else { "" };
        let argument = if screen.is_assistant { "revision" } else { "--revision" };
        Some(format!(
            "these lines are of {} alone, one of {} revisions; {argument} chooses another: {others}{more}",
            name(shown),
            self.versions.len()
        ))
    }

    fn write_calls(
        &self,
        heading: &str,
        calls: &[Call],
        rows: usize,
        screen: Screen,
        out: &mut dyn Write,
    ) -> io::Result<()> {
        if calls.is_empty() {
            return Ok(());
        }
        let mut table = Table::new([
            Column::right("TOTAL"),
            Column::right("SHARE").style(style::FIGURE),
            Column::left(heading).shorten(Shorten::Function, 40),
        ]);
        for Call { label, value } in calls.iter().take(rows) {
            table.row([&quantity(*value, &self.unit), &share(*value, self.function.total), label]);
        }
        writeln!(out)?;
        table.write(screen, out)?;
        write_rest(calls.len(), rows, screen, out)
    }
}

fn share(part: u128, whole: u128) -> String {
    percent((whole > 0).then(|| part as f64 / whole as f64))
}

fn write_rest(count: usize, rows: usize, screen: Screen, out: &mut dyn Write) -> io::Result<()> {
    match count.saturating_sub(rows) {
        0 => Ok(()),
        rest if screen.is_assistant => writeln!(out, "and {rest} more"),
        rest => screen.write_styled(out, style::FAINT, &format!("and {rest} more (raise --limit)")),
    }
}
