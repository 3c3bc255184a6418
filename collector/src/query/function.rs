//! One function of a selection, with its lines in one of the builds that it ran in.

use pilotlight_report::FunctionReport;
use pilotlight_report::analysis::{FunctionError, StackFilter};
use pilotlight_report::source::Version;

use super::{Detail, Merged, Querier, QueryError, Result, Selection};
use crate::memory;

impl From<FunctionError> for QueryError {
    fn from(error: FunctionError) -> Self {
        Self::Unfit(error.to_string())
    }
}

impl Merged {
    /// It must have been merged with its lines.
    pub(crate) async fn function(self, name: &str, lens: &StackFilter) -> Result<FunctionReport> {
        let name = name.to_owned();
        let lens = lens.clone();
        let report = self.render(move |profile, warnings| {
            memory::keep(profile.analysis_bytes())?;
            Ok(FunctionReport::new(&profile, &lens, &name, warnings)?)
        });
        report.await
    }
}

impl Querier {
    /// The lines are those of the version that `revision` begins, or if that is empty, of the one
    /// in which the function costs most.
    pub(crate) async fn function(
        &self,
        selection: &Selection,
        name: &str,
        revision: &str,
        lens: &StackFilter,
    ) -> Result<FunctionReport> {
        let merged = self.merge_with(selection, Detail::Stacks, None).await?;
        if let Some(empty) = self.explain(selection, &merged).await? {
            return Err(QueryError::Unfit(empty.message));
        }
        let mut report = merged.function(name, lens).await?;
        let label = &report.function.label;
        report.versions =
            Version::all(self.function_by_version(selection, label, lens.clone()).await?);
        if report.versions.is_empty() {
            return Ok(report);
        }
        let chosen = Version::choose(&report.versions, revision);
        let chosen = chosen.map_err(|error| QueryError::Unfit(error.to_string()))?;
        let version = report.version.insert(report.versions[chosen].clone());
        if report.versions.len() == 1 {
            return Ok(report);
        }
        let part = selection.narrowed(version.narrow("").parse()?);
        let lens = lens.clone();
        let part = self.merge_with(&part, Detail::Stacks, None).await?;
        let narrowed = part.render(move |profile, _| {
            memory::keep(profile.analysis_bytes())?;
            report.take_lines_from(&profile, &lens)?;
            Ok(report)
        });
        narrowed.await
    }
}
