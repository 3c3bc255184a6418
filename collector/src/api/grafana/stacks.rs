//! Merges the stacks that a request selects: by labels, by span or trace, and by their callers.

use pilotlight_profile::sample_labels::{SPAN_ID, TRACE_ID};
use pilotlight_profile::{Matchers, Profile, Sample};
use pilotlight_proto::querier::{SelectMergeStacktracesRequest, StackTraceSelector};
use pilotlight_report::function::{Across, Pattern};

use super::{Result, request, types, unimplemented};
use crate::memory;
use crate::protocol::HttpError;
use crate::query::{Detail, FOLDED, Merged, Querier, QueryError, Selection};

/// Of spans, and of traces. So many fit in a selector.
const MAX_IDS: usize = 200;

/// The other calls for stacks are read as this request, which has all of their fields.
pub(super) async fn merge(
    querier: &Querier,
    asked: SelectMergeStacktracesRequest,
    detail: Detail,
) -> Result<Merged> {
    // Passing over a filter would show more than was asked for, as if it were that.
    if !asked.profile_id_selector.is_empty() {
        return Err(unimplemented("Pilotlight has no profile IDs (select by labels or by span)"));
    }
    let call_site = call_site(asked.stack_trace_selector.unwrap_or_default())?;
    let profile_type = types::parse(&asked.profile_type_id)?;
    let range = request::range(asked.start, asked.end)?;
    let matchers = request::matchers(&asked.label_selector)?
        .and(any_id(SPAN_ID, 16, &asked.span_selector)?)
        .and(any_id(TRACE_ID, 32, &asked.trace_id_selector)?);
    let nothing = || Merged { profile: Profile::new(profile_type.clone()), warnings: Vec::new() };
    let Some(selector) = request::selector(&profile_type, &matchers) else { return Ok(nothing()) };

    let selection = Selection { selector, range };
    let merged = match detail {
        Detail::Functions => querier.merge(&selection).await?,
        finer => querier.merge_with(&selection, finer, None).await?,
    };
    super::require_whole(&merged.profile.reading(), &merged.warnings)?;
    // An empty graph would say that a value which was too light to keep never ran.
    if let Some(note) = merged.warnings.iter().find(|note| note.starts_with(FOLDED))
        && merged.profile.total() == 0
    {
        return Err(QueryError::Unfit(format!("no samples are left, and the answer {note}")).into());
    }
    if merged.profile.total() == 0 {
        return Ok(nothing());
    }
    types::check_unit(&profile_type, merged.profile.profile_type())?;
    if call_site.is_empty() {
        return Ok(merged);
    }
    memory::keep(2 * merged.profile.memory_bytes()).map_err(QueryError::from)?;
    let narrow =
        move |profile, warnings| Ok(Merged { profile: under(profile, &call_site), warnings });
    Ok(merged.render(narrow).await?)
}

/// Selects the samples whose `label` is one of `ids`, or all of them if none is given.
fn any_id(label: &str, digits: usize, ids: &[String]) -> Result<Matchers> {
    if ids.len() > MAX_IDS {
        let message = format!("the request is over the limit of {MAX_IDS} values of {label}");
        return Err(HttpError::bad_request(message));
    }
    if !ids.iter().all(|id| id.len() == digits && id.bytes().all(|byte| byte.is_ascii_hexdigit())) {
        return Err(HttpError::bad_request(format!("give each {label} as {digits} hex digits")));
    }
    let operator = match ids {
        [] => return Ok(Matchers::default()),
        [_] => "=",
        _ => "=~",
    };
    request::matchers(&format!(r#"{{{label}{operator}"{}"}}"#, ids.join("|").to_ascii_lowercase()))
}

/// The functions with which a stack must begin, named as in a flame graph.
fn call_site(selector: StackTraceSelector) -> Result<Vec<Pattern>> {
    if selector.go_pgo.is_some() {
        let message = "Pilotlight does not serve go_pgo (use `pilotlight query -o default.pgo`)";
        return Err(unimplemented(message));
    }
    if selector.frame_filter.is_some() {
        return Err(unimplemented("Pilotlight does not filter frames here (use its web page)"));
    }
    Ok(selector.call_site.iter().map(|frame| Pattern::new(&frame.name, Across::Runs)).collect())
}

fn under(profile: Profile, call_site: &[Pattern]) -> Profile {
    let profile_type = profile.profile_type().clone();
    let mut block = profile.into_block();
    let mut frames = Vec::new();
    let mut is_under = |sample: &Sample| {
        frames.clear();
        frames.extend(block.stacks.walk(sample.stack));
        // From the innermost of these, where most stacks differ.
        let outer = frames.len().checked_sub(call_site.len()).map(|inner| &frames[inner..]);
        outer.is_some_and(|outer| {
            let mut pairs = outer.iter().zip(call_site.iter().rev());
            pairs.all(|(&frame, pattern)| pattern.matches_frame(&block.stacks.get(frame)))
        })
    };
    block.slices.iter_mut().for_each(|slice| slice.samples.retain(&mut is_under));
    Profile::from_blocks(profile_type, [&block])
}
