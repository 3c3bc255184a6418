//! The Connect calls that give a merged profile, as a flame graph or in pprof's format.

use pilotlight_profile::Profile;
use pilotlight_proto::pprof;
use pilotlight_proto::querier::{
    FlameGraph, Level, PprofProfile, ProfileFormat, SelectMergeProfileRequest,
    SelectMergeSpanProfileRequest, SelectMergeStacktracesRequest, SelectMergeStacktracesResponse,
};

use super::levels::Levels;
use super::{Result, stacks, unimplemented};
use crate::memory;
use crate::protocol::HttpError;
use crate::query::{Detail, Querier, QueryError};

/// One frame of one sample, in a pprof message.
const LOCATION_ID_BYTES: usize = size_of::<u64>();

pub(super) async fn select(
    querier: Querier,
    asked: SelectMergeStacktracesRequest,
) -> Result<SelectMergeStacktracesResponse> {
    let mut response = SelectMergeStacktracesResponse::default();
    match ProfileFormat::try_from(asked.format) {
        Ok(ProfileFormat::Unspecified | ProfileFormat::Flamegraph) => {
            response.flamegraph = graph(&querier, asked).await?;
        }
        Ok(ProfileFormat::Pprof) => {
            response.pprof = Some(PprofProfile { profile: Some(message(&querier, asked).await?) });
        }
        Ok(ProfileFormat::Tree | ProfileFormat::Dot) | Err(_) => {
            let text = "Pilotlight does not serve that format (ask for a flame graph or pprof)";
            return Err(unimplemented(text));
        }
    }
    Ok(response)
}

pub(super) async fn of_spans(
    querier: Querier,
    asked: SelectMergeSpanProfileRequest,
) -> Result<SelectMergeStacktracesResponse> {
    if asked.span_selector.is_empty() {
        return Err(HttpError::bad_request("give the ID of a span".into()));
    }
    let asked = SelectMergeStacktracesRequest {
        profile_type_id: asked.profile_type_id,
        label_selector: asked.label_selector,
        span_selector: asked.span_selector,
        start: asked.start,
        end: asked.end,
        max_nodes: asked.max_nodes,
        format: asked.format,
        ..SelectMergeStacktracesRequest::default()
    };
    select(querier, asked).await
}

pub(super) async fn as_pprof(
    querier: Querier,
    asked: SelectMergeProfileRequest,
) -> Result<pprof::Profile> {
    let asked = SelectMergeStacktracesRequest {
        profile_type_id: asked.profile_type_id,
        label_selector: asked.label_selector,
        start: asked.start,
        end: asked.end,
        stack_trace_selector: asked.stack_trace_selector,
        profile_id_selector: asked.profile_id_selector,
        trace_id_selector: asked.trace_id_selector,
        ..SelectMergeStacktracesRequest::default()
    };
    message(&querier, asked).await
}

/// `None` if there are no samples.
async fn graph(
    querier: &Querier,
    asked: SelectMergeStacktracesRequest,
) -> Result<Option<FlameGraph>> {
    let max_nodes = asked.max_nodes;
    let merged = stacks::merge(querier, asked, Detail::Functions).await?;
    let Levels { names, rows, total, max_self } =
        merged.render(move |profile, _| Levels::new(&profile, None, max_nodes)).await?;
    let levels = rows.into_iter().map(|values| Level { values }).collect();
    Ok((total > 0).then_some(FlameGraph { names, levels, total, max_self }))
}

async fn message(
    querier: &Querier,
    asked: SelectMergeStacktracesRequest,
) -> Result<pprof::Profile> {
    let convert = |profile: Profile, _| {
        // Stacks share their callers in a profile, but not in pprof.
        let depths = profile.samples().map(|sample| profile.stacks().walk(sample.stack).count());
        memory::keep(profile.writing_bytes() + 2 * LOCATION_ID_BYTES * depths.sum::<usize>())?;
        pilotlight_report::pprof_message(&profile)
            .map_err(|error| QueryError::TooLarge(error.to_string()))
    };
    Ok(stacks::merge(querier, asked, Detail::Stacks).await?.render(convert).await?)
}
