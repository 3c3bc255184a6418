//! Requests against a small cluster: what each picks, and what it is told.

use pilotlight_proto::capture::Cause;
use pilotlight_proto::v1::{Inventory, StartCaptureRequest};

use super::*;

fn container(namespace: &str, pod: &str, name: &str) -> Container {
    let app = pod.split('-').next().unwrap();
    Container {
        id: format!("{pod}/{name}"),
        namespace: namespace.into(),
        pod: pod.into(),
        name: name.into(),
        pod_labels: [("app.kubernetes.io/name".into(), app.into())].into(),
        ..Container::default()
    }
}

fn node(name: &str, containers: Vec<Container>) -> Node {
    Node { name: name.into(), inventory: Inventory { containers, endpoints: Vec::new() } }
}

fn cluster() -> [Node; 2] {
    let refusal = Some(Cause::OptedOut.fault("no"));
    let a = vec![container("shop", "web-2", "server"), container("shop", "web-2", "proxy")];
    let b = vec![
        container("shop", "web-1", "server"),
        container("ops", "cron-1", "job"),
        Container { refusal, ..container("shop", "db-1", "server") },
    ];
    [node("a", a), node("b", b)]
}

/// The words are `FIELD:VALUE`.
fn request(words: &str) -> Request {
    let mut asked = StartCaptureRequest::default();
    for (field, value) in words.split(' ').map(|word| word.split_once(':').unwrap()) {
        match field {
            "n" => asked.namespace = value.into(),
            "l" => asked.selector = value.into(),
            "c" => asked.container = value.into(),
            "pod" => asked.pods.push(value.into()),
            _ => asked.nodes.push(value.into()),
        }
    }
    Request::check(asked).unwrap()
}

/// Every filter that is given has to hold, and the targets come in order of name.
#[test]
fn filters_narrow_each_other() {
    for (words, expected) in [
        ("n:shop c:server", "db-1/server web-1/server web-2/server"),
        ("l:app.kubernetes.io/name=web", "web-1/server web-2/proxy web-2/server"),
        ("n:* l:app.kubernetes.io/name!=db node:b", "cron-1/job web-1/server"),
        ("n:* pod:web-1 pod:cron-1", "cron-1/job web-1/server"),
    ] {
        let (found, warnings) = targets(&request(words), &cluster(), &[]).unwrap();
        let ids: Vec<_> = found.iter().map(|target| target.container_id.as_str()).collect();
        assert_eq!((ids.join(" ").as_str(), warnings.len()), (expected, 0));
    }
}

/// With no namespace, matches in several are refused, whichever filter found them.
#[test]
fn matches_in_several_namespaces_are_refused() {
    for words in ["l:app.kubernetes.io/name", "pod:web-1 pod:cron-1", "node:b"] {
        let status = targets(&request(words), &cluster(), &[]).unwrap_err();
        assert_eq!(status.code(), tonic::Code::InvalidArgument);
        assert!(status.message().contains("several namespaces: ops, shop"), "{status}");
    }
}

/// A pod that has opted out is a failed target with that cause, and the others go ahead.
#[test]
fn refusal_fails_only_its_own_target() {
    let (found, _) = targets(&request("n:shop node:b"), &cluster(), &[]).unwrap();
    let states: Vec<_> = found.iter().map(|target| (target.state(), &*target.cause)).collect();
    assert_eq!(states, [(State::Failed, "opted_out"), (State::Pending, "")]);
}

/// The filter that left nothing is named, with the nearest of what it could have been first.
#[test]
fn no_match_shows_what_is_near() {
    for (words, expected) in [
        ("n:shpo", "namespace shpo (nearest: shop, ops)"),
        ("n:shop pod:web", "namespace shop and pod web (nearest: web-1, web-2, db-1)"),
        ("n:shop l:app.kubernetes.io/name=wbe", "(nearest: app.kubernetes.io/name=web, "),
        ("pod:web-2 c:Server", "container Server (nearest: server, proxy)"),
        ("n:ops pod:web-1", "there is a match in the namespace shop"),
    ] {
        let status = targets(&request(words), &cluster(), &[]).unwrap_err();
        assert!(status.message().contains(expected), "{status}");
    }
    let status = targets(&request("n:shop"), &[], &["old".into()]).unwrap_err();
    assert!(status.message().contains("no agent reports") && status.message().contains("on old"));
}

/// A name that matches nothing beside one that does is not passed over in silence.
#[test]
fn missing_pod_is_warned_of() {
    let (_, warnings) = targets(&request("pod:web-1 pod:web-9"), &cluster(), &[]).unwrap();
    assert_eq!(warnings, ["no running container matches for the pod web-9"]);
}

/// One container over the limit refuses the capture.
#[test]
fn too_many_targets_are_refused() {
    let with = |count| {
        let containers = vec![container("shop", "web-1", "server"); count];
        targets(&request("n:shop"), &[node("a", containers)], &[])
    };
    assert!(with(MAX_TARGETS).is_ok());
    assert!(with(MAX_TARGETS + 1).unwrap_err().message().contains("the limit is 500"));
}
