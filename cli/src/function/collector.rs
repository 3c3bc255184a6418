//! One function of a collector's profiles, with its lines in one of the builds that it ran in.

use anyhow::{Result, anyhow, bail};
use pilotlight_profile::Profile;
use pilotlight_proto::v1::query_service_client::QueryServiceClient;
use pilotlight_proto::v1::{LabelTotal, MergeProfileRequest, TotalByVersionRequest};
use pilotlight_report::FunctionReport;
use pilotlight_report::source::Version;

use super::{FunctionRequest, write};
use crate::flags::client::UserFlags;
use crate::output::{Output, note};
use crate::{input, runtime};

type Client = QueryServiceClient<pilotlight_client::connection::Connection>;

impl FunctionRequest {
    pub(crate) fn query(
        &self,
        collector: &UserFlags,
        request: MergeProfileRequest,
        output: &Output,
    ) -> Result<()> {
        let answer = collector.ask(async |mut client| {
            // A failed call is worded by `ask`, and any other failure here.
            match self.ask(&mut client, request).await.map_err(anyhow::Error::downcast) {
                Ok(answer) => Ok(tonic::Response::new(Ok(answer))),
                Err(Ok(status)) => Err(status),
                Err(Err(other)) => Ok(tonic::Response::new(Err(other))),
            }
        });
        let (report, stated) = runtime::on_this_thread(answer)??;
        write(&report, &self.source(&report, stated), output)
    }

    async fn ask(
        &self,
        client: &mut Client,
        mut request: MergeProfileRequest,
    ) -> Result<(FunctionReport, Option<&str>)> {
        let (profile, warnings) = merge(client, request.clone()).await?;
        if profile.total() == 0 && !warnings.is_empty() {
            bail!("{}", warnings.join("; "));
        }
        warnings.iter().for_each(|warning| note(warning));
        let mut report = FunctionReport::new(&profile, &self.filter, &self.name, warnings)?;
        // The calls that follow are about the same time, though `now` moves on.
        if let Some(range) = profile.reading().asked {
            request.from = range.from.to_string();
            request.to = range.to.to_string();
        }
        let MergeProfileRequest { query, from, to, .. } = request.clone();
        let function = report.function.label.clone();
        let totals = client.total_by_version(TotalByVersionRequest { query, from, to, function });
        let pair = |LabelTotal { labels, total, .. }| {
            let total = total.parse().map_err(|_| anyhow!("cannot read the collector's answer"))?;
            anyhow::Ok((labels.into_iter().collect(), total))
        };
        let totals = totals.await?.into_inner().rows.into_iter().map(pair);
        report.versions = Version::all(totals.collect::<Result<Vec<_>>>()?);
        let stated = self.choose_version(&mut report)?;
        if let Some(version) = report.version.as_ref().filter(|_| report.versions.len() > 1) {
            request.query = version.narrow(&request.query);
            report.take_lines_from(&merge(client, request).await?.0, &self.filter)?;
        }
        Ok((report, stated))
    }
}

async fn merge(
    client: &mut Client,
    request: MergeProfileRequest,
) -> Result<(Profile, Vec<String>)> {
    let selector = request.query.clone();
    input::of_merge(client.merge_profile(request).await?.into_inner(), selector)
}
