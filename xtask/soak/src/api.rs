//! The collector's HTTP API, as the loads call it.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use reqwest::StatusCode;
use reqwest::blocking::{Client, RequestBuilder};
use serde_json::Value;

pub(crate) struct Api {
    pub(crate) url: String,
    client: Client,
}

impl Api {
    pub(crate) fn new(url: String) -> Result<Self> {
        let client = Client::builder().no_proxy().timeout(Duration::from_secs(300));
        // The collector closes idle connections, and is restarted.
        Ok(Self { url, client: client.pool_max_idle_per_host(0).build()? })
    }

    pub(crate) fn get(&self, route: &str, parameters: &[(&str, &str)]) -> RequestBuilder {
        self.client.get(format!("{}/api/v1/{route}", self.url)).query(parameters)
    }

    pub(crate) fn grafana(&self, call: &str, request: &Value) -> RequestBuilder {
        self.client.post(format!("{}/querier.v1.QuerierService/{call}", self.url)).json(request)
    }

    pub(crate) fn json(&self, route: &str, parameters: &[(&str, &str)]) -> Result<Value> {
        let response = self.get(route, parameters).send()?;
        let status = response.status();
        let answer: Value = response.json()?;
        ensure!(status.is_success(), "{route} with {parameters:?} gave {status}: {answer}");
        Ok(answer)
    }

    /// A selector's total, as summed from its stacks.
    pub(crate) fn total(&self, selector: &str) -> Result<u64> {
        let answer = self.json("functions", &[("query", selector), ("from", "3h")])?;
        answer["total"].as_u64().context("the answer has no total")
    }

    /// Pushes a file. Gives `None` if it is told to come again.
    pub(crate) fn ingest(&self, name: &str, file: Vec<u8>) -> Result<Option<()>> {
        let post = self.client.post(format!("{}/ingest", self.url)).query(&[("name", name)]);
        let response = post.body(file).send()?;
        match response.status() {
            StatusCode::OK => Ok(Some(())),
            StatusCode::SERVICE_UNAVAILABLE => Ok(None),
            status => bail!("a push gave {status}: {}", response.text()?),
        }
    }
}
