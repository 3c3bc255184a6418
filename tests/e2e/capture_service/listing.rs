//! Finding the captures of a selection.

use pilotlight_proto::v1::{Container, Fault};
use pilotlight_rig::Collector;
use serde_json::json;

use super::{Capture, http, ok};
use crate::batches::{BINARY, block, offering, report, store};

/// A workload's capture is found behind any number of newer ones, by any label of its series.
#[test]
fn captures_are_listed_by_selector_and_range() {
    let collector = Collector::start(BINARY).unwrap();
    let container = |workload: &str| Container {
        namespace: "shop".into(),
        workload: workload.into(),
        pod: format!("{workload}-1"),
        name: "main".into(),
        // So that its captures finish at once, and stay within the limit of those that run.
        refusal: Some(Fault::default()),
        ..Container::default()
    };
    report(&collector, "node-1", offering(["web", "cart"].map(container).into()));
    for (pod, tier) in [("web-1", "front"), ("cart-1", "back")] {
        let labels = [("namespace", "shop"), ("pod", pod), ("label_tier", tier)];
        store(&collector, &block(&labels, &[("main", 1)]));
    }
    let web = Capture::start(&collector, json!({"pods": ["web-1"]}));
    (0..60).for_each(|_| drop(Capture::start(&collector, json!({"pods": ["cart-1"]}))));

    let listed = |parameters: &str| {
        let answer = ok(http(&collector, &format!("captures?{parameters}"), None));
        answer["captures"].as_array().unwrap().clone()
    };
    for query in [r#"cpu{workload="web"}"#, r#"cpu{label_tier="front"}"#] {
        let found = listed(&format!("query={query}"));
        assert_eq!((found.len(), &found[0]["id"]), (1, &json!(web.0)), "{query}");
        assert_eq!(
            found[0]["selector"],
            r#"cpu{namespace="shop", workload="web", container="main"}"#
        );
    }
    assert_eq!(listed(r#"query=cpu{label_tier="back"}&limit=55"#).len(), 55);
    assert_eq!(listed("query=cpu&limit=200").len(), 61);
    assert_eq!(listed("query=cpu&from=2h&to=1h").len(), 0);
    assert_eq!(listed("query=goroutines").len(), 0);
    assert_eq!(web.get(&collector)["targets"][0]["workload"], "web");
}
