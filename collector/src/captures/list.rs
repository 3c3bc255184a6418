//! Lists captures: all of them, or those of a selection.

use std::ops::Range;

use pilotlight_profile::time::TimeRange;
use pilotlight_proto::capture::OOM_KILL;
use pilotlight_proto::v1::{Capture, CaptureTarget, ListCapturesRequest};
use tonic::{Result, Status};

use super::series::{Selected, with_selector};
use super::{Captures, parse_id};
use crate::query::Selection;
use crate::store::{CaptureId, nanos};

const DEFAULT_LISTED: u32 = 50;
const MAX_LISTED: u32 = 200;
/// Captures that are read at one time, each with all of its targets.
const PAGE: u32 = 50;

impl Captures {
    /// Newest first, and without their targets. With a selection, only those that were made in its
    /// range and have a target in which its series ran.
    pub(crate) async fn list(
        &self,
        request: ListCapturesRequest,
        selection: Option<&Selection>,
    ) -> Result<Vec<Capture>> {
        let limit = match request.limit {
            0 => DEFAULT_LISTED,
            limit @ ..=MAX_LISTED => limit,
            _ => {
                let message = format!("limit must be from 1 to {MAX_LISTED} (page with `before`)");
                return Err(Status::invalid_argument(message));
            }
        } as usize;
        let before = (!request.before.is_empty()).then(|| parse_id(&request.before)).transpose()?;
        let mut created = i64::MIN..i64::MAX;
        let mut selected = None;
        if let Some(Selection { selector, range, .. }) = selection {
            let rows = self.querier.known_series(selector, *range).await?;
            created = nanos(range.from)..nanos(range.to);
            selected = Some(Selected::new(selector, rows.into_iter().map(|row| row.series.labels)));
        }
        let is_wanted = |capture: &Capture| {
            let has_target = |selected: &Selected<'_>| {
                capture.targets.iter().any(|target| selected.ran_in(target))
            };
            selected.as_ref().is_none_or(has_target)
        };
        self.newest(before, created, limit, is_wanted).await
    }

    /// The OOM kills whose profiles are stored, newest first.
    pub(crate) async fn kills(
        &self,
        range: TimeRange,
        namespace: Option<&str>,
        limit: usize,
    ) -> Result<Vec<Capture>> {
        let is_wanted = |capture: &Capture| {
            let is_kill = capture.request.as_ref().is_some_and(|it| it.requested_by == OOM_KILL);
            let is_there = |target: &CaptureTarget| {
                target.state().is_settled() && namespace.is_none_or(|name| name == target.namespace)
            };
            is_kill && capture.targets.iter().any(is_there)
        };
        self.newest(None, nanos(range.from)..nanos(range.to), limit, is_wanted).await
    }

    async fn newest(
        &self,
        mut before: Option<CaptureId>,
        created: Range<i64>,
        limit: usize,
        is_wanted: impl Fn(&Capture) -> bool,
    ) -> Result<Vec<Capture>> {
        let mut found = Vec::new();
        while found.len() < limit {
            let page = self.store.catalog.captures(before, &created, PAGE, self.visible()).await?;
            let Some(last) = page.last() else { break };
            before = Some(parse_id(&last.id)?);
            let wanted = page.into_iter().filter(&is_wanted).map(with_selector);
            found.extend(wanted.map(|capture| Capture { targets: Vec::new(), ..capture }));
        }
        found.truncate(limit);
        Ok(found)
    }
}
