//! Two teams with one namespace each, who have only the cluster's own credentials and roles.

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use pilotlight_client::connection;
use pilotlight_proto::v1::agent_message::Kind;
use pilotlight_proto::v1::{AgentMessage, Delivery, Hello, TakeOrdersRequest};
use pilotlight_rig::{Kubernetes, Proxy, wait_until};
use serde_json::{Value, json};

use super::access::kubeconfig;
use super::site::Site;
use crate::access::teams::client::{Answer, Client, Request};
use crate::access::teams::{Callers, TEAMS, assert_kept_apart, store};
use crate::batches::{BINARY, batch, block};
use crate::web::{playwright, run};

/// Starts `ui` with the kubeconfig `$1`, and asks it who its user is. `$2` gets its URL.
const THROUGH_UI: &str = r#"kubectl-pilotlight ui --kubeconfig "$1" >"$2" &
    until [ -s "$2" ]; do kill -0 $! || exit; sleep 0.1; done; url=$(cat "$2")
    for route in identity session; do
        curl -sS -m 60 -H "Authorization: Bearer ${url#*=}" "${url%#*}api/v1/$route"
    done; kill $!"#;

/// A Service of the cluster, on this machine's loopback.
fn forward(site: &Site, namespace: &str, name: &str) -> Proxy {
    let service = site.cluster.get(&["-n", namespace, "service", name]).unwrap();
    let (ip, port) =
        (service["spec"]["clusterIP"].as_str().unwrap(), &service["spec"]["ports"][0]["port"]);
    site.cluster.forward(format!("{ip}:{port}").parse::<SocketAddr>().unwrap()).unwrap()
}

/// The token of a new service account that has these ClusterRoles in its namespace.
fn account(site: &Site, namespace: &str, name: &str, roles: &[&str], flags: &str) -> String {
    site.kubectl(&format!("-n {namespace} create serviceaccount {name}"));
    for (number, role) in roles.iter().enumerate() {
        site.kubectl(&format!("-n {namespace} create rolebinding {name}-{number} --clusterrole {role} --serviceaccount {namespace}:{name}"));
    }
    site.kubectl(&format!("-n {namespace} create token {name} {flags}")).trim().to_owned()
}

fn identity(client: &Client) -> Answer {
    client.ask("GET", "/api/v1/identity", &Request::default())
}

pub(super) fn each_team_has_its_own_by_the_clusters_rbac(site: &Site) {
    let proxy = forward(site, "pilotlight", "pilotlight-collector");
    let address = format!("https://{}", proxy.address()).parse::<connection::Collector>().unwrap();
    let address =
        address.with_ca(site.secret("pilotlight-certificate", "ca.crt").as_bytes()).unwrap();
    let client = |token: &str| Client::new(&address, token);
    let team = |team| {
        site.kubectl(&format!("create namespace {team}"));
        client(&account(
            site,
            team,
            "ci",
            &["edit", "pilotlight:pilotlight-push"],
            "--audience pilotlight",
        ))
    };
    let shared = |role| client(&site.secret("pilotlight-tokens", role));
    let callers =
        Callers { agent: shared("agent"), operator: shared("capture"), teams: TEAMS.map(team) };

    // The wait for this right to end passes beside all else.
    let leaver = client(&account(site, "shop", "leaver", &["view"], ""));
    wait_until("`view` to take in the chart's role", || Ok(identity(&leaver).status == 200))
        .unwrap();
    let expected =
        json!({"user": "system:serviceaccount:shop:leaver", "read": ["shop"], "capture": []});
    assert_eq!(leaver.json("/api/v1/identity"), expected);
    site.kubectl("-n shop delete rolebinding leaver-0");
    let removed = Instant::now();
    let took = std::thread::scope(|scope| {
        let refused = scope.spawn(|| {
            wait_until("the right to end", || Ok(identity(&leaver).status == 403))
                .map(|()| removed.elapsed())
        });
        let held = store(&callers, Timestamp::now());
        assert_kept_apart(&callers, &held);
        let capture = callers.teams[0].json(&format!("/api/v1/capture?id={}", held[0].capture));
        assert_eq!(capture["user"], "system:serviceaccount:crimson:ci");

        let for_another = account(site, "shop", "other-audience", &["view"], "--audience vault");
        assert_eq!(identity(&client(&for_another)).status, 401);
        agent_writes_only_for_its_node(site, &client);
        plugin_needs_only_a_kubeconfig(site);
        browser_logs_in_by_oidc(site);
        refused.join().unwrap().unwrap()
    });
    eprintln!("a RoleBinding's removal took effect in {took:.0?}");
    assert!(took < Duration::from_secs(300));

    let newcomer = client(&account(site, "shop", "newcomer", &["view"], ""));
    site.cluster.freeze_api_server(true).unwrap();
    let (refusal, by_file) = (identity(&newcomer), identity(&callers.operator));
    site.cluster.freeze_api_server(false).unwrap();
    assert_eq!((refusal.status, by_file.status), (503, 200), "{refusal:?}");
    assert_eq!(identity(&newcomer).status, 200);
}

fn agent_writes_only_for_its_node(site: &Site, client: &impl Fn(&str) -> Client) {
    let pod = site.kubectl(&format!(
        "get pods -l app.kubernetes.io/component=agent --field-selector spec.nodeName={} \
         -o jsonpath={{.items[0].metadata.name}}",
        Kubernetes::NODE
    ));
    let token = |flags: &str| {
        site.kubectl(&format!("create token pilotlight-agent --audience pilotlight {flags}"))
    };
    let attach = |agent: &Client, node: &str, label: &str| {
        let hello = Kind::Hello(Hello { node: node.into(), version: String::new() });
        let batch = Kind::Batch(batch(&block(&[("node", label)], &[("main", 1)])));
        let messages = [hello, batch].map(|kind| AgentMessage { kind: Some(kind) });
        agent.ask("POST", "/pilotlight.v1.AgentService/Attach", &Request::rpc(&messages)).text
    };
    let agent = client(&token(&format!("--bound-object-kind Pod --bound-object-name {pod}")));
    let control = |rpc, request| {
        agent.ask("POST", &format!("/pilotlight.v1.ControlService/{rpc}"), &request).text
    };
    for (answer, refusal) in [
        (attach(&agent, "node2", "node2"), "good for no other"),
        (attach(&agent, Kubernetes::NODE, "node2"), "a series of another node"),
        (
            control("TakeOrders", Request::rpc(&[TakeOrdersRequest { node: "node2".into() }])),
            "good for no other",
        ),
        (
            control(
                "Deliver",
                Request::rpc(&[Delivery { node: "node2".into(), ..Delivery::default() }]),
            ),
            "good for no other",
        ),
        (attach(&client(&token("")), Kubernetes::NODE, Kubernetes::NODE), "does not name a node"),
        (identity(&agent).text, "may not get profiles"),
    ] {
        assert!(answer.contains(refusal), "{answer}");
    }
}

/// With a token and with a client certificate, and with no right in the collector's namespace but the chart's.
fn plugin_needs_only_a_kubeconfig(site: &Site) {
    let as_user = |user: Value| kubeconfig(site, |config| config["users"][0]["user"] = user);
    let viewer = as_user(json!({"token": account(site, "crimson", "viewer", &["view"], "")}));
    let plugin = |kubeconfig: &str, words: &str| {
        format!("kubectl pilotlight {words} --kubeconfig {kubeconfig}")
    };
    let stacks = site.run(&plugin(&viewer, "query cpu --format folded"));
    assert!(
        stacks.lines().count() > 0 && stacks.lines().all(|stack| stack.contains("crimson")),
        "{stacks}"
    );
    for command in ["query", "targets", "regressions"] {
        let refusal = site.failure(&plugin(&viewer, &format!("{command} -n shop")));
        assert!(
            refusal.contains("not open to you") && refusal.contains("you may read crimson"),
            "{refusal}"
        );
    }
    let refusal = site.failure(&plugin(&viewer, "capture -n crimson -d 1s"));
    assert!(refusal.contains("may not create captures"), "{refusal}");

    let certificate = |signer: &str| {
        let [key, certificate] = ["user.key", "user.crt"].map(|name| site.file(name, ""));
        site.run(&format!(
            "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /O=shopkeepers/CN=on-call \
             -addext basicConstraints=CA:FALSE -keyout {key} -out {certificate} {signer}"
        ));
        (certificate, key)
    };
    let pki = site.cluster.directory().join("state/pki").display().to_string();
    let (signed, key) = certificate(&format!("-CA {pki}/ca.crt -CAkey {pki}/ca.key"));
    let editor = as_user(json!({"client-certificate": signed, "client-key": key}));
    site.kubectl("-n shop create rolebinding shopkeepers --clusterrole edit --group shopkeepers");
    let who_took = |kubeconfig: &str| {
        let id = site.run(&plugin(
            kubeconfig,
            "capture -n shop -l app=web -d 1s --detach --requested-by another",
        ));
        let capture: Value =
            serde_json::from_str(&site.get(&format!("/api/v1/capture?id={}", id.trim()))).unwrap();
        capture["user"].clone()
    };
    assert_eq!(who_took(&editor), "on-call");
    // The administrator could read the shared token, and is named all the same.
    assert_eq!(who_took(&kubeconfig(site, |_| ())), "kubernetes-super-admin");
    let targets = site.run(&plugin(&editor, "targets"));
    assert!(targets.contains("shop") && !targets.contains("secret-lab"), "{targets}");

    let through_ui = site.file("ui.sh", THROUGH_UI);
    let answers = site.run(&format!("sh {through_ui} {editor} {}", site.file("url", "")));
    assert!(
        answers.contains(r#""user":"on-call""#) && answers.contains(r#""can_capture":true"#),
        "{answers}"
    );

    // The front proxy's CA is the cluster's too, but signs no users.
    let (forged, key) =
        certificate(&format!("-CA {pki}/front-proxy-ca.crt -CAkey {pki}/front-proxy-ca.key"));
    let ca = site.file("chart-ca.crt", &site.secret("pilotlight-certificate", "ca.crt"));
    let answer = site.run(&format!(
        "curl -sS -m 60 --cacert {ca} --cert {forged} --key {key} https://{}/api/v1/targets",
        Site::COLLECTOR
    ));
    assert!(answer.contains("not of a user of this cluster"), "{answer}");

    // Anyone can label a Service in their own namespace as a collector.
    let labels =
        json!({"app.kubernetes.io/name": "pilotlight", "app.kubernetes.io/component": "collector"});
    let mut lookalike =
        site.cluster.get(&["-n", "pilotlight", "service", "pilotlight-collector"]).unwrap();
    lookalike["metadata"] =
        json!({"name": "pilotlight-collector", "namespace": "crimson", "labels": labels});
    lookalike["spec"] = json!({"selector": {"app": "none"}, "ports": lookalike["spec"]["ports"]});
    site.cluster.apply(&lookalike.to_string()).unwrap();
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let api_server = forward(site, "default", "kubernetes");
    let sends_credentials = |namespace| {
        runtime.block_on(async {
            use pilotlight_client::cluster::{Cluster, Role, config};
            let path = from_outside(site, &api_server, &viewer);
            let cluster =
                Cluster::find(config(Some(path.as_ref()), None).await?, Some(namespace), |_| ())
                    .await?;
            anyhow::Ok(
                cluster.add_credentials(cluster.collector()?, Role::Read).await?.has_credentials(),
            )
        })
    };
    assert_eq!(
        ["pilotlight", "crimson"].map(|namespace| sends_credentials(namespace).unwrap()),
        [true, false]
    );
    site.kubectl("-n crimson delete service pilotlight-collector");
}

/// A copy of a kubeconfig that works on this machine, outside the node.
fn from_outside(site: &Site, api_server: &Proxy, kubeconfig: &str) -> String {
    let mut config: Value = serde_json::from_slice(&std::fs::read(kubeconfig).unwrap()).unwrap();
    config["clusters"][0]["cluster"]["server"] = format!("https://{}", api_server.address()).into();
    config["clusters"][0]["cluster"]["tls-server-name"] = "kubernetes".into();
    site.file("kubeconfig", &config.to_string())
}

/// `oidc.spec.ts` starts a provider and a collector, which asks this cluster for its users' rights.
fn browser_logs_in_by_oidc(site: &Site) {
    site.kubectl(
        "-n crimson create rolebinding by-group --clusterrole view --group sso:crimson-developers",
    );
    let api_server = forward(site, "default", "kubernetes");
    let token = site.kubectl("create token pilotlight-collector");
    let as_collector =
        kubeconfig(site, |config| config["users"][0]["user"] = json!({"token": token.trim()}));
    let mut project = playwright("oidc").unwrap();
    project
        .env("COLLECTOR_BINARY", BINARY)
        .env("KUBECONFIG", from_outside(site, &api_server, &as_collector));
    run(project.env("CLUSTER_TOKEN", site.kubectl("-n crimson create token viewer").trim()))
        .unwrap();
}
