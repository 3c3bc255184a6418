//! Puts the largest workloads of a selection through the rules of advice, one at a time.

use std::time::Duration;

use pilotlight_profile::time::TimeRange;
use pilotlight_profile::{Labels, Merging};
use pilotlight_proto::v1::{Advice, Finding};
use pilotlight_report::advice;

use super::scan::{Apart, Needs, Scan};
use super::timelines::workloads;
use super::{Querier, Result, Selection, merge};
use crate::{memory, text};

/// Each takes a reading of its stacks.
const MAX_WORKLOADS: usize = 30;

impl Querier {
    pub(crate) async fn advice(&self, selection: &Selection) -> Result<Advice> {
        selection.require_cpu("advice")?;
        let needs = Needs { apart: Apart::WithoutWorkload, ..Needs::default() };
        self.scan(selection, needs, async |scan| {
            let (reading, mut warnings) = self.finish(&scan);
            let mut all = workloads(&scan);
            all.retain(|workload| workload.sum > 0);
            if all.is_empty() {
                warnings.push(self.why_empty(selection).await?.message);
            } else if all.len() > MAX_WORKLOADS {
                warnings.push(format!(
                    "only the largest {MAX_WORKLOADS} of {} workloads are looked at (select a namespace)",
                    all.len()
                ));
                all.truncate(MAX_WORKLOADS);
            }
            let mut findings = Vec::new();
            for workload in &all {
                let advise = self.advise(selection, &workload.labels, &mut warnings);
                findings.extend(Box::pin(advise).await?);
            }
            let cores = |finding: &Finding| finding.cores.unwrap_or(0.0);
            findings.sort_by(|a, b| cores(b).total_cmp(&cores(a)));
            let TimeRange { from, to } = reading.range.unwrap_or(selection.range);
            Ok(Advice {
                from: format!("{from:.0}"),
                to: format!("{to:.0}"),
                findings,
                workloads: all.len() as u32,
                price: reading.price,
                warnings,
            })
        })
        .await
    }

    async fn advise(
        &self,
        all: &Selection,
        labels: &Labels,
        warnings: &mut Vec<String>,
    ) -> Result<Vec<Finding>> {
        let selection = of_workload(all, labels)?;
        let scan = Scan::open(self, &selection, Needs::default()).await?;
        let mut profile = merge::merge(&scan, Merging::ForGraph).await?;
        let (reading, more) = self.finish(&scan);
        if reading.is_partial {
            warnings.extend(Vec::from_iter(more.into_iter().filter(|it| !warnings.contains(it))));
        }
        profile.set_reading(reading);
        let analysed = memory::charge(profile.memory_bytes() + profile.analysis_bytes())?;
        let (mut findings, _) = memory::blocking(move || advice::find(&profile)).await?;
        drop((analysed, scan));

        let throttling = self.throttling(&selection, Duration::from_secs(365 * 86_400)).await?;
        findings.extend(throttling.containers.iter().filter_map(advice::too_many_threads));
        for finding in &mut findings {
            finding.labels = labels.clone();
            finding.selector = selection.selector.text().into();
        }
        Ok(findings)
    }
}

/// The part of a selection that is one of its [`workloads`]. A label that it lacks must be absent.
fn of_workload(all: &Selection, labels: &Labels) -> Result<Selection> {
    let names: &[&str] = match labels.contains_key("workload") {
        true => &["namespace", "workload"],
        false => &["namespace", "workload", "container", "unit"],
    };
    let is_implied =
        |name: &str, value: &str| all.selector.required().any(|it| it == (name, value));
    let pairs = names.iter().map(|&name| (name, labels.get(name).map_or("", String::as_str)));
    let added = pairs.filter(|&(name, value)| !is_implied(name, value));
    let added = text::selector("", added.map(|(name, value)| [name, "=", value]));
    let selector = match added.trim_start_matches('{').strip_suffix('}').unwrap_or_default() {
        "" => all.selector.clone(),
        matchers => all.selector.text_with(matchers).parse()?,
    };
    Ok(Selection { selector, range: all.range })
}
