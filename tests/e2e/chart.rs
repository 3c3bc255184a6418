//! What the chart renders for the values that the tests' cluster does not run.

use std::path::Path;
use std::process::Command;

use pilotlight_profile::read::Limits;
use pilotlight_rig::{kubernetes, output_of};
use serde_json::{Value, json};

const INGRESS: &str = "ingress.enabled=true,ingress.host=profiles.example.com";

/// The objects that `helm template` gives with these values, or its error.
pub(crate) fn render(values: &str) -> Result<Vec<Value>, String> {
    let mut helm = Command::new(kubernetes::tools().unwrap().join("helm"));
    helm.args(["template", "pilotlight", "--namespace", "ops", "--set", values]);
    helm.arg(Path::new(env!("CARGO_MANIFEST_DIR")).join("../deploy/chart"));
    let text = output_of(&mut helm).map_err(|error| error.to_string())?;
    let documents = text.split("---\n").filter(|document| document.contains("kind:"));
    Ok(documents.map(|document| serde_saphyr::from_str(document).unwrap()).collect())
}

pub(crate) fn find<'a>(objects: &'a [Value], kind: &str, name: &str) -> Option<&'a Value> {
    objects.iter().find(|object| object["kind"] == kind && object["metadata"]["name"] == name)
}

fn pod<'a>(objects: &'a [Value], kind: &str, name: &str) -> &'a Value {
    &find(objects, kind, name).unwrap()["spec"]["template"]["spec"]
}

/// TLS is off only when asked. A null stands for a value that `--reuse-values` does not bring.
#[test]
fn plain_text_has_to_be_asked_for() {
    for (values, serves_tls, renews) in [
        ("collector.tls.enabled=null", true, true),
        ("tokens.existingSecret=own", true, true),
        ("collector.tls.secretName=own", true, false),
        ("collector.tls.enabled=false", false, false),
    ] {
        let objects = render(values).unwrap();
        let agent = pod(&objects, "DaemonSet", "pilotlight-agent").to_string();
        let collector = pod(&objects, "StatefulSet", "pilotlight-collector").to_string();
        assert_eq!(agent.contains("--collector=https://"), serves_tls, "{values}");
        assert_eq!(collector.contains("--tls-cert"), serves_tls, "{values}");
        assert_eq!(find(&objects, "CronJob", "pilotlight-renewal").is_some(), renews, "{values}");
        assert!(!agent.contains("ca-keys") && !collector.contains("ca-keys"), "{values}");
    }
    assert!(render(INGRESS).unwrap_err().contains("set ingress.tlsSecretName"));
    render(&format!("{INGRESS},ingress.allowHttp=true")).unwrap();
}

/// The agent's requests follow the size of the nodes, unless they are given.
#[test]
fn agent_requests_follow_the_nodes() {
    for (values, cpu, memory) in [
        ("", "100m", "128Mi"),
        ("agent.nodeCores=4", "52m", "104Mi"),
        ("agent.nodeCores=128", "548m", "352Mi"),
        ("agent.nodeCores=128,agent.resources.requests.cpu=200m", "200m", "352Mi"),
    ] {
        let objects = render(values).unwrap();
        let agent = &pod(&objects, "DaemonSet", "pilotlight-agent")["containers"][0];
        let limits = json!({"cpu": 1, "memory": "1Gi"});
        assert_eq!(
            agent["resources"],
            json!({"requests": {"cpu": cpu, "memory": memory}, "limits": limits})
        );
    }
}

/// nginx is told the collector's own limit and its scheme, unless the user says otherwise.
#[test]
fn ingress_takes_what_the_collector_takes() {
    let annotation = |values: &str, name: &str| {
        let objects = render(&format!("{INGRESS},ingress.tlsSecretName=web,{values}")).unwrap();
        let ingress = find(&objects, "Ingress", "pilotlight-collector").unwrap();
        ingress["metadata"]["annotations"][format!("nginx.ingress.kubernetes.io/{name}")].clone()
    };
    assert_eq!(annotation("", "proxy-body-size"), format!("{}m", Limits::NETWORK.bytes >> 20));
    assert_eq!(annotation("", "backend-protocol"), "HTTPS");
    assert_eq!(annotation("collector.tls.enabled=false", "backend-protocol"), Value::Null);
    let own = r"ingress.annotations.nginx\.ingress\.kubernetes\.io/backend-protocol=GRPCS";
    assert_eq!(annotation(own, "backend-protocol"), "GRPCS");
}

/// Only the collector is sent a token, as an agent's port has no TLS.
#[test]
fn pod_monitor_reads_the_collector_with_a_token_and_the_ca() {
    let objects = render("podMonitor.enabled=true").unwrap();
    let endpoint =
        |name| &find(&objects, "PodMonitor", name).unwrap()["spec"]["podMetricsEndpoints"][0];
    let expected = json!({
        "port": "http", "interval": "30s", "scheme": "https", "honorLabels": true,
        "authorization": {"credentials": {"name": "pilotlight-tokens", "key": "read"}},
        "tlsConfig": {
            "serverName": "pilotlight-collector.ops.svc",
            "ca": {"secret": {"name": "pilotlight-certificate", "key": "ca.crt"}},
        },
    });
    assert_eq!(endpoint("pilotlight-collector"), &expected);
    assert_eq!(endpoint("pilotlight-agent").get("authorization"), None);
}

/// A token of its own for the agents' metrics reaches both ends.
#[test]
fn pod_monitor_can_have_the_metrics_that_name_pods() {
    let objects = render("podMonitor.enabled=true,podMonitor.agentTokenSecretName=own").unwrap();
    let monitor = &find(&objects, "PodMonitor", "pilotlight-agent").unwrap()["spec"];
    let sent = &monitor["podMetricsEndpoints"][0]["authorization"]["credentials"];
    assert_eq!(sent, &json!({"name": "own", "key": "token"}));
    let agent = pod(&objects, "DaemonSet", "pilotlight-agent").to_string();
    assert!(agent.contains("--metrics-token-file=") && agent.contains(r#""secretName":"own""#));
}

/// The agent has a priority and may lock memory. A class of the user's own replaces the chart's.
#[test]
fn agent_holds_its_own_on_a_crowded_node() {
    for (values, class, is_made) in [
        ("agent.createPriorityClass=null", "agent.pilotlight.ops", true),
        ("agent.priorityClassName=own", "own", false),
    ] {
        let objects = render(values).unwrap();
        let agent = pod(&objects, "DaemonSet", "pilotlight-agent");
        assert_eq!(agent["priorityClassName"], class);
        assert_eq!(objects.iter().any(|object| object["kind"] == "PriorityClass"), is_made);
        let added = &agent["containers"][0]["securityContext"]["capabilities"]["add"];
        assert!(added.as_array().unwrap().contains(&json!("IPC_LOCK")));
    }
}

/// Agents leave the shared token only where their own names a node, and an older release's values change nothing.
#[test]
fn access_follows_the_values() {
    for (values, reviews, has_pod_token) in [
        ("", true, true),
        ("agent.podToken=false", true, false),
        ("access.kubernetes=false", false, false),
        ("access=null", false, false),
    ] {
        let objects = render(values).unwrap();
        let collector = pod(&objects, "StatefulSet", "pilotlight-collector");
        assert_eq!(collector.to_string().contains("--kubernetes-auth"), reviews, "{values}");
        assert_eq!(collector["automountServiceAccountToken"], reviews, "{values}");
        assert_eq!(
            collector["serviceAccountName"],
            if reviews { "pilotlight-collector" } else { "default" }
        );
        assert_eq!(
            find(&objects, "ClusterRoleBinding", "ops:pilotlight-collector").is_some(),
            reviews,
            "{values}"
        );
        let agent = pod(&objects, "DaemonSet", "pilotlight-agent").to_string();
        assert_eq!(agent.contains("pilotlight-tokens"), !has_pod_token, "{values}");
    }
    let oidc = "access.oidc.issuer=https://sso.example.com,access.oidc.clientId=us,access.oidc.clientSecret.secretName=sso";
    assert!(render(oidc).unwrap_err().contains("set ingress.host or collector.webUrl"));
    let objects = render(&format!("{oidc},{INGRESS},ingress.tlsSecretName=web")).unwrap();
    let collector = pod(&objects, "StatefulSet", "pilotlight-collector").to_string();
    for part in [
        "--web-url=https://profiles.example.com/",
        "--oidc-scopes=email,profile",
        "--oidc-client-secret-file=/etc/pilotlight/oidc/client-secret-file",
        r#"{"key":"secret","path":"client-secret-file"}"#,
    ] {
        assert!(collector.contains(part), "{collector}");
    }
}

/// The agent searches the node's `/run`, unless either value names a socket.
#[test]
fn runtime_is_searched_for_unless_its_socket_is_named() {
    let named = ("/var/snap/run", "PILOTLIGHT_RUNTIME_SOCKET", "/host/runtime/c.sock");
    for (values, (mounted, variable, value)) in [
        ("", ("/run", "PILOTLIGHT_HOST_ROOT", "/host")),
        ("agent.runtimeSocket=/var/snap/run/c.sock", named),
        ("agent.containerdSocket=/var/snap/run/c.sock", named),
    ] {
        let objects = render(values).unwrap();
        let agent = pod(&objects, "DaemonSet", "pilotlight-agent");
        let volume = agent["volumes"].as_array().unwrap().iter().find(|it| it["name"] == "runtime");
        assert_eq!(volume.unwrap()["hostPath"]["path"], mounted);
        let variables = agent["containers"][0]["env"].as_array().unwrap();
        assert!(variables.contains(&json!({"name": variable, "value": value})), "{variables:?}");
    }
}

/// On OpenShift only the agent may be privileged, and every other pod leaves its user to the cluster.
#[test]
fn openshift_admits_every_pod() {
    let objects = render("openshift=true").unwrap();
    let binding = find(&objects, "RoleBinding", "pilotlight-agent-scc").unwrap();
    let agent = pod(&objects, "DaemonSet", "pilotlight-agent");
    assert_eq!(binding["roleRef"]["name"], "system:openshift:scc:privileged");
    assert_eq!(binding["subjects"][0]["name"], agent["serviceAccountName"]);
    assert_eq!(agent["containers"][0]["securityContext"]["seLinuxOptions"]["type"], "spc_t");
    for object in objects.iter().filter(|object| object["kind"] != "DaemonSet") {
        let text = object.to_string();
        let fixed = ["runAsUser", "runAsGroup", "fsGroup"].map(|field| format!("{field:?}"));
        assert!(!fixed.iter().any(|field| text.contains(field)), "{text}");
    }
    assert!(!json!(render("").unwrap()).to_string().contains("openshift"));
}
