//! `--function`: one function's callers, callees and lines, beside source from the user's checkout.

mod checkout;
mod collector;
#[cfg(feature = "agent")]
mod local;

use std::path::PathBuf;

use anyhow::{Result, bail};
use pilotlight_profile::Profile;
use pilotlight_report::analysis::{FunctionDetail, StackFilter};
use pilotlight_report::source::{self, Excerpt, Version};
use pilotlight_report::{Format, FunctionReport};

use self::checkout::{Checkout, Commit, WorkingTree};
#[cfg(feature = "agent")]
pub(crate) use self::local::LocalProgram;
use crate::output::{Output, OutputFlags, write_json_line};

/// As `--revision`, the files as they are now.
const WORKING_TREE: &str = "worktree";

/// For commands that give a profile.
#[derive(Debug, clap::Args)]
pub(crate) struct FunctionFlags {
    /// Give the cost of the kernel, runtimes and libraries to the application's nearest function
    #[arg(long, env = "PILOTLIGHT_OWN", value_parser = clap::builder::BoolishValueParser::new())]
    own: bool,
    /// Give this function's callers, callees and cost by line, in place of stacks
    #[arg(long, env = "PILOTLIGHT_FUNCTION", value_name = "NAME")]
    function: Option<String>,
    /// The checkout that has its source [default: the one that the current directory is in]
    #[arg(long, env = "PILOTLIGHT_SOURCE", value_name = "DIR")]
    source: Option<PathBuf>,
    /// Which of the profile's revisions the lines are of. If it names none: the commit that the
    /// program was built from, or worktree [default: the costliest]
    #[arg(long, env = "PILOTLIGHT_REVISION", value_name = "REV", requires = "function")]
    revision: Option<String>,
}

/// A request for one function.
#[derive(Debug)]
pub(crate) struct FunctionRequest {
    name: String,
    directory: PathBuf,
    revision: Option<String>,
    filter: StackFilter,
}

/// Excerpts, and where they were read.
type Source = (Vec<Excerpt>, String);

#[derive(serde::Serialize)]
struct WithSource<'a> {
    #[serde(flatten)]
    report: &'a FunctionReport,
    source: &'a [Excerpt],
}

impl FunctionFlags {
    /// Finds what is wrong with these flags and the output's before the work is done.
    pub(crate) fn check(
        self,
        output: OutputFlags,
        limit: Option<u32>,
    ) -> Result<(Option<FunctionRequest>, Output)> {
        let Some(name) = self.function else {
            return Ok((None, output.check()?.limited_to(limit)?.of_own_code(self.own)?));
        };
        let output = output.choose()?;
        if !matches!(output.format, Format::Top | Format::Json) {
            let format = output.format.name();
            bail!("--function gives figures, and {format} holds stacks (choose top or json)");
        }
        let directory = self.source.unwrap_or_else(|| ".".into());
        if !directory.is_dir() {
            bail!("there is no directory {} (correct --source)", directory.display());
        }
        let revision =
            self.revision.map(|text| text.trim().to_owned()).filter(|text| !text.is_empty());
        let filter = StackFilter { own: self.own, ..StackFilter::default() };
        let request = FunctionRequest { name, directory, revision, filter };
        Ok((Some(request), output.limited_to(limit)?))
    }
}

impl FunctionRequest {
    /// For a profile of at most one version.
    pub(crate) fn write(
        &self,
        profile: &Profile,
        versions: Vec<Version>,
        output: &Output,
    ) -> Result<()> {
        let mut report = FunctionReport::new(profile, &self.filter, &self.name, Vec::new())?;
        report.versions = versions;
        let stated = self.choose_version(&mut report)?;
        write(&report, &self.source(&report, stated), output)
    }

    /// Sets the report's version. If `--revision` is none of the profile's, it is the user's word
    /// on a version that names no commit, and is given back.
    fn choose_version(&self, report: &mut FunctionReport) -> Result<Option<&str>> {
        let asked = self.revision.as_deref();
        let versions = &report.versions;
        let in_checkout = || Checkout::find(&self.directory).ok()?.resolve(asked?);
        let chosen = Version::choose(versions, asked.unwrap_or_default()).or_else(|error| {
            in_checkout().and_then(|hash| Version::choose(versions, &hash).ok()).ok_or(error)
        });
        let (index, stated) = match chosen {
            // To name the commit under a build with uncommitted changes is to vouch for it.
            Ok(index) => {
                let Version { id, revision, .. } = &versions[index];
                let is_dirty = revision.is_some() && versions[index].commit().is_none();
                (index, asked.filter(|asked| is_dirty && asked != id))
            }
            Err(_) if versions.is_empty() => return Ok(asked),
            Err(error) => (
                versions.iter().position(|version| version.commit().is_none()).ok_or(error)?,
                asked,
            ),
        };
        report.version = Some(versions[index].clone());
        Ok(stated)
    }

    fn source(&self, report: &FunctionReport, stated: Option<&str>) -> Source {
        let function = &report.function;
        let version = report.version.clone().unwrap_or_default();
        let found = match stated.or(version.commit()) {
            Some(WORKING_TREE) => self.of_working_tree(function),
            Some(revision) => self.of_commit(function, revision, &version),
            None => Err(format!(
                "{} (if you know, pass its commit as --revision, or --revision {WORKING_TREE} for \
                 the files as they are now)",
                version.why_no_commit()
            )),
        };
        found.unwrap_or_else(|problem| (source::no_excerpts(function, &problem), String::new()))
    }

    fn of_working_tree(&self, function: &FunctionDetail) -> Result<Source, String> {
        let files = WorkingTree::list(&self.directory)?;
        Ok((source::excerpts(function, &files), "as it is now".into()))
    }

    fn of_commit(
        &self,
        function: &FunctionDetail,
        revision: &str,
        version: &Version,
    ) -> Result<Source, String> {
        let of = version.repository.as_ref().map(|url| format!(" of {url}")).unwrap_or_default();
        let checkout = Checkout::find(&self.directory)
            .map_err(|cause| format!("{cause} (run this in a checkout{of}, or pass --source)"))?;
        let hash = checkout.resolve(revision);
        // A branch may have a name that looks like a short hash.
        let hash = hash.filter(|hash| version.commit().is_none_or(|own| hash.starts_with(own)));
        let hash = hash.ok_or_else(|| {
            format!(
                "{} does not have the commit {revision} (run `git fetch` there, or pass a \
                 checkout{of} as --source)",
                checkout.top.display()
            )
        })?;
        let from = format!("at {hash:.12}");
        Ok((source::excerpts(function, &Commit::list(checkout, hash)?), from))
    }
}

fn write(report: &FunctionReport, (source, from): &Source, output: &Output) -> Result<()> {
    let rows = output.rows().map(|rows| rows as usize);
    output.to.write_with(|out| match output.format {
        Format::Json => write_json_line(&WithSource { report, source }, out),
        _ => report.write_tables((source, from), rows, output.to.screen(), out),
    })
}
