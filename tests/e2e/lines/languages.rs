//! Programs in five languages, in containers under the agent, from one git repository.

use std::fs;
use std::path::Path;
use std::process::Command;

use pilotlight_rig::java::jdk;
use pilotlight_rig::workloads::sources;
use pilotlight_rig::{Collector, Containerd, GitServer, conda, output_of, wait_until};
use serde_json::json;

use super::{first_in_api, first_in_table, get, marked};
use crate::batches::BINARY;
use crate::cluster::Cluster;
use crate::web::{playwright, run};

/// A container's name, its file in the repository, its hot function, and that one's caller.
const PROGRAMS: [[&str; 4]; 5] = [
    ["c", "c/cart.c", "price", "main"],
    ["go", "go/cart.go", "main.price", "main.main"],
    ["python", "python/cart.py", "price", "main"],
    ["java", "java/src/main/java/shop/Cart.java", "shop.Cart.price", "shop.Cart.main"],
    ["node", "node/cart.js", "price", "main"],
];
/// 250 samples, of which the hot line has about 200 and any other about 25.
const ENOUGH_NANOS: u64 = 500_000_000;

fn text_of(file: &str) -> String {
    fs::read_to_string(sources().join("lines").join(file)).unwrap()
}

/// Each hot line is first, beside its source, though a later commit has moved it. `lines.spec.ts`
/// reads the same off the page.
#[test]
fn hot_line_is_first_beside_its_source() {
    let server = GitServer::start().unwrap();
    let repository = server.create("shop").unwrap();
    repository.git(&["config", "uploadpack.allowFilter", "true"]).unwrap();
    let files = PROGRAMS.map(|[_, file, ..]| file).into_iter().chain(["go/go.mod"]);
    let revision = repository.commit(files.map(|file| (file, text_of(file)))).unwrap();

    // What an image would have: the programs, at other paths than the repository's.
    let directory = tempfile::tempdir().unwrap();
    let image = directory.path();
    let home = jdk(21).unwrap();
    let node = conda::prefix("nodejs=24").unwrap();
    let script = r#"set -e
        cp python/cart.py node/cart.js "$0"
        gcc -O2 -g c/cart.c -o "$0/cart_c"
        "$1/bin/javac" -J-XX:TieredStopAtLevel=1 -d "$0" java/src/main/java/shop/Cart.java
        cd go && CGO_ENABLED=0 go build -buildvcs=true -ldflags='-s -w' -o "$0/cart_go""#;
    let mut build = Command::new("sh");
    output_of(build.args(["-c", script]).arg(image).arg(&home).current_dir(&repository.path))
        .unwrap();
    repository
        .commit(PROGRAMS.map(|[_, file, ..]| (file, format!("\n\n\n{}", text_of(file)))))
        .unwrap();

    let collector = Collector::start_with(BINARY, &["--source-hosts", &server.url()]).unwrap();
    let cluster = Cluster { node: Containerd::start().unwrap(), collector };
    let agent = cluster.agent(&["--frequency", "499"]);
    let at = |directory: &Path, file: &str| directory.join(file).to_str().unwrap().to_owned();
    let commands: [&[&str]; 5] = [
        &[&at(image, "cart_c"), "600"],
        &[&at(image, "cart_go")],
        &["/usr/bin/python3", &at(image, "cart.py"), "600"],
        &[&at(&home, "bin/java"), "-cp", &at(image, ""), "shop.Cart"],
        &[&at(&node, "bin/node"), &at(image, "cart.js")],
    ];
    let source = repository.url.replace("://", "://ci:hunter2@");
    let mut expected = Vec::new();
    for ([name, file, function, caller], command) in PROGRAMS.into_iter().zip(commands) {
        let spec = cluster.node.container(name).with_host_libraries();
        let mounts = [image, &home, &node];
        let mut spec = mounts.into_iter().fold(spec, |spec, path| spec.mount(path));
        spec = spec.image_label("org.opencontainers.image.source", &source);
        // A Go program tells its own.
        if name != "go" {
            spec = spec.image_label("org.opencontainers.image.revision", &revision);
        }
        let container = spec.run("env", command).unwrap();
        let selector = format!("cpu{{container={name:?}, git_revision={revision:?}}}");
        let asked = [("query", &*selector), ("function", function)];
        let has_enough = || {
            assert!(!container.cgroup().is_empty()?, "{}", container.output()?);
            let rows = get(&cluster.collector, "functions", &asked[..1])["functions"].take();
            let mut rows = rows.as_array().unwrap().iter();
            Ok(rows
                .any(|row| row["label"] == function && row["total"].as_u64() > Some(ENOUGH_NANOS)))
        };
        wait_until(&format!("samples of {function} in {name}"), has_enough).unwrap();
        container.remove().unwrap();

        let hot = marked(&text_of(file));
        let mut query = cluster.collector.client(&["query", &selector, "--function", function]);
        eprintln!("{}", output_of(query.current_dir(&repository.path)).unwrap());
        assert_eq!(first_in_table(&mut query), hot, "{name}");
        assert_eq!(first_in_api(&cluster.collector, &asked), hot, "{name}");
        let answer = get(&cluster.collector, "function", &asked);
        assert_eq!(answer["function"]["callers"][0]["label"], caller, "{name}");
        assert_eq!(answer["version"]["repository"], repository.url, "{name}");
        let url = format!("{}/blob/{revision}/{file}#L{}", repository.url, hot.0);
        expected.push(json!({
            "query": selector, "name": function, "caller": caller, "line": hot.0, "text": hot.1,
            "file": file, "url": url,
        }));
    }
    drop(agent);
    assert!(!get(&cluster.collector, "series", &[]).to_string().contains("hunter2"));
    // One commit without its files, and then each file once.
    let fetches = Vec::from_iter(server.requests().into_iter().filter(|it| it.starts_with("POST")));
    assert!(fetches.len() == 6 && fetches[0].contains("filter blob:none"), "{fetches:?}");

    super::revisions::store_two(&cluster.collector, &server, jiff::Timestamp::now());
    let mut page = playwright("lines").unwrap();
    page.env("PILOTLIGHT_COLLECTOR", cluster.collector.url());
    run(page.env("PROGRAMS", json!(expected).to_string())).unwrap();
}
