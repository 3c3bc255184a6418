//! A selector, a namespace and a range, for the commands that sum up what is stored.

use anyhow::Result;
use jiff::Timestamp;
use pilotlight_profile::Selector;
use pilotlight_profile::time::TimeRange;

use super::client::UserFlags;
use super::namespace::{NAMESPACE, NamespaceFlags};

#[derive(Debug, clap::Args)]
pub(crate) struct SelectionFlags {
    /// A profile type and label matchers, like 'cpu{namespace="shop", pod=~"web-.*"}'
    #[arg(default_value = "cpu")]
    selector: String,
    #[command(flatten)]
    namespace: NamespaceFlags,
    /// The start: a duration ago, now, RFC 3339 or Unix seconds
    #[arg(long, env = "PILOTLIGHT_FROM", value_name = "TIME", default_value = "15m")]
    from: String,
    /// The end, written like --from
    #[arg(long, env = "PILOTLIGHT_TO", value_name = "TIME", default_value = "now")]
    to: String,
}

/// A checked selector and range, as the texts that go into a request.
#[derive(Clone, Debug)]
pub(crate) struct Selection {
    pub(crate) type_name: String,
    pub(crate) query: String,
    pub(crate) from: String,
    pub(crate) to: String,
}

impl SelectionFlags {
    /// A slip is reported even with no collector. The collector reads the times by its own clock.
    pub(crate) fn check(&self, client: &UserFlags) -> Result<Selection> {
        let selector = self.selector.parse::<Selector>()?;
        TimeRange::parse(&self.from, &self.to, Timestamp::now())?;
        let query = self.namespace.narrow(&selector)?;
        if !selector.names(NAMESPACE) {
            self.namespace.note_default(client);
        }
        let type_name = selector.type_name().into();
        Ok(Selection { type_name, query, from: self.from.clone(), to: self.to.clone() })
    }
}
