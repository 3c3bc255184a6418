//! Each tool's answer, as the short text that a terminal would get.

use std::collections::BTreeSet;
use std::io::{self, Write};

use jiff::Timestamp;
use pilotlight_profile::time::TimeRange;
use pilotlight_report::analysis::StackFilter;
use pilotlight_report::diff::{self, Standard};
use pilotlight_report::{advice, costs, write_top};
use tonic::Status;

use super::summaries::{self, SCREEN};
use super::tools::{Call, Compare, Costs, Function, Listing, Selecting, Top};
use crate::api::services::Services;
use crate::memory;
use crate::query::{Detail, QueryError, Selection, WarmUp};
use crate::source::Repositories;
use crate::text::some_of;

const ROWS: usize = 10;
const TOP_ROWS: usize = 15;
const MAX_TOP_ROWS: usize = 50;
const MAX_KILLS: usize = 5;
const MAX_ANSWER_BYTES: usize = 12_000;

impl Services {
    pub(super) async fn answer(
        &self,
        call: Call,
        repositories: Option<&Repositories>,
    ) -> Result<String, String> {
        let answer = match call {
            Call::Function(asked) => self.function(asked, repositories).await,
            Call::Regressions(asked) => self.regressions(asked).await,
            Call::Overview(asked) => self.in_budget(asked, Self::overview).await,
            Call::Top(asked) => self.in_budget(asked, Self::top).await,
            Call::Compare(asked) => self.in_budget(asked, Self::compare).await,
            Call::OomKills(asked) => self.in_budget(asked, Self::oom_kills).await,
            Call::Advice(asked) => self.in_budget(asked, Self::advice).await,
            Call::Costs(asked) => self.in_budget(asked, Self::costs).await,
        };
        let mut text = answer.map_err(|status| status.message().to_owned())?;
        if text.len() > MAX_ANSWER_BYTES {
            let fitting = &text[..text.floor_char_boundary(MAX_ANSWER_BYTES)];
            text.truncate(fitting.rfind('\n').unwrap_or(fitting.len()));
            text += "\nThe answer is cut here (ask for less).";
        }
        Ok(text)
    }

    /// Runs a query as a route that reads would be run.
    async fn in_budget<A, T, F>(&self, asked: A, work: fn(Self, A) -> F) -> Result<T, Status>
    where
        A: Clone,
        T: Send + 'static,
        F: Future<Output = Result<T, Status>> + Send + 'static,
    {
        // A query's future is too large to be moved about on the stack.
        let attempt = move || memory::on_own_thread(Box::pin(work(self.clone(), asked.clone())));
        self.querier.within_budget(attempt).await?.0.map_err(QueryError::from)?
    }

    async fn overview(self, asked: Selecting) -> Result<String, Status> {
        let selection = asked.parse()?;
        selection.require_cpu("the overview")?;
        let step = selection.range.to.duration_since(selection.range.from).unsigned_abs();
        let overview = self.querier.overview(&selection, step, ROWS, ROWS).await?;
        if overview.all.total == 0 {
            return Ok(self.querier.why_empty(&selection).await?.message);
        }
        written(&overview.workloads.warnings, |out| summaries::overview(&overview, out))
    }

    async fn top(self, Top { selecting, own, limit }: Top) -> Result<String, Status> {
        let selection = selecting.parse()?;
        let mut merged = self.querier.merge_with(&selection, Detail::Table, None).await?;
        self.querier.warn_of_goroutines(&selection, &mut merged).await?;
        let empty = self.querier.explain(&selection, &merged).await?;
        merged.warnings.extend(empty.map(|empty| empty.message));
        memory::keep(2 * merged.profile.analysis_bytes()).map_err(QueryError::from)?;
        let profile = StackFilter { own, ..StackFilter::default() }.prepare(&merged.profile);
        let rows = limit.unwrap_or(TOP_ROWS).clamp(1, MAX_TOP_ROWS);
        written(&merged.warnings, |out| write_top(&profile, SCREEN, Some(rows), out))
    }

    /// The query gives its memory back before the wait for a git host begins.
    async fn function(
        &self,
        asked: Function,
        repositories: Option<&Repositories>,
    ) -> Result<String, Status> {
        let query = |services: Self, Function { name, selecting, revision, own }| async move {
            let filter = StackFilter { own, ..StackFilter::default() };
            Ok(services.querier.function(&selecting.parse()?, &name, &revision, &filter).await?)
        };
        let report = self.in_budget(asked, query).await?;
        let version = report.version.clone().unwrap_or_default();
        let read_at = format!("at {}", version.short());
        let excerpts = match repositories {
            Some(repositories) => repositories.excerpts(report.function.clone(), version).await,
            None => Vec::new(),
        };
        written(report.warnings(), |out| {
            report.write_tables((&excerpts, &read_at), Some(ROWS), SCREEN, out)
        })
    }

    async fn compare(self, asked: Compare) -> Result<String, Status> {
        let Compare { selecting, base_query, base_from, base_to } = asked;
        let new = selecting.parse()?;
        let TimeRange { from, to } = new.range;
        let (base_from, base_to) = match (&base_query, base_from, base_to) {
            (None, None, None) => {
                let before = from.saturating_sub(to.duration_since(from)).unwrap_or(from);
                (before.to_string(), from.to_string())
            }
            (_, Some(start), end) => (start, end.unwrap_or(from.to_string())),
            (_, None, end) => (from.to_string(), end.unwrap_or(to.to_string())),
        };
        let base = Selection::parse(&base_query.unwrap_or(selecting.query), &base_from, &base_to)?;
        if base.selector.type_name() != new.selector.type_name() {
            return Err(Status::invalid_argument(
                "the two queries are of different types (compare one)",
            ));
        }
        let mut warnings = Vec::new();
        let mut side = async |name: &str, selection: &Selection| {
            let (side, mut more) = self.querier.split(selection, WarmUp::Kept).await?;
            if side.is_empty() {
                more.push(self.querier.why_empty(selection).await?.message);
            }
            warnings.extend(more.into_iter().map(|warning| format!("the {name} side: {warning}")));
            Ok::<_, QueryError>(side)
        };
        let (base, new) = (side("base", &base).await?, side("new", &new).await?);
        let judged = diff::judge(&base, &new, &Standard::asked(None, true));
        written(&warnings, |out| diff::text::write(&judged, SCREEN, out))
    }

    async fn regressions(&self, Listing { namespace, from }: Listing) -> Result<String, Status> {
        let mut list = self.rollouts.list(&from.unwrap_or_default(), "").await?;
        let all = BTreeSet::from_iter(list.rollouts.iter().map(|rollout| &*rollout.namespace));
        if namespace.as_deref().is_some_and(|name| !all.is_empty() && !all.contains(name)) {
            list.warnings
                .push(format!("that namespace has no rollouts (these have: {})", some_of(all)));
        }
        list.rollouts
            .retain(|rollout| namespace.as_ref().is_none_or(|it| *it == rollout.namespace));
        written(&list.warnings, |out| summaries::regressions(&list.rollouts, out))
    }

    async fn oom_kills(self, Listing { namespace, from }: Listing) -> Result<String, Status> {
        let range = TimeRange::parse(from.as_deref().unwrap_or("7d"), "", Timestamp::now());
        let range = range.map_err(QueryError::from)?;
        let mut kills = self.captures.kills(range, namespace.as_deref(), MAX_KILLS + 1).await?;
        let more = format!("only the latest {MAX_KILLS} are given (choose a namespace)");
        let warnings = Vec::from_iter((kills.len() > MAX_KILLS).then_some(more));
        kills.truncate(MAX_KILLS);
        let mut accounts = Vec::new();
        for kill in &kills {
            accounts.push(self.kills.account(&kill.id).await?);
        }
        written(&warnings, |out| summaries::kills(&accounts, range, out))
    }

    async fn advice(self, asked: Selecting) -> Result<String, Status> {
        let found = self.querier.advice(&asked.parse()?).await?;
        written(&found.warnings, |out| advice::write(&found, ROWS, SCREEN, out))
    }

    async fn costs(self, Costs { selecting, by }: Costs) -> Result<String, Status> {
        let names = Vec::from_iter(by.iter().map(String::as_str));
        let selection = selecting.parse()?;
        let found =
            crate::costs::by_labels(&self.querier, &selection, &names, TOP_ROWS as u32).await?;
        written(&found.warnings, |out| costs::write_table(&found, &by, SCREEN, out))
    }
}

/// The warnings come first, so that a cut never loses them.
fn written(
    warnings: &[String],
    write: impl FnOnce(&mut dyn Write) -> io::Result<()>,
) -> Result<String, Status> {
    let mut text = Vec::new();
    warnings.iter().try_for_each(|it| SCREEN.write_prose(&mut text, &format!("note: {it}")))?;
    write(&mut text)?;
    Ok(String::from_utf8_lossy(&text).into_owned())
}
