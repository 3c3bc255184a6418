//! Who is shown the token, and what is said of each kind of refusal.

use pilotlight_rig::wait_until;

use super::{Site, TOKEN, port_in};

/// The token goes to a host process, a static pod and a certified server, and a pod that only has
/// a component's name, label and port is sent nothing.
#[test]
fn token_goes_only_to_real_components() {
    let site = Site::start();
    let in_pod = |name: &str, uid: &str, certificate: &str| {
        let spec = site.node.container(name).in_pod("kube-system", &format!("{name}-node-1"), name);
        let spec = spec.label("io.kubernetes.pod.uid", uid).label("component", name);
        let line = site.command_line(name, certificate);
        let spec = spec.flag("--net-host").mount(site.directory.path());
        spec.run("env", &line.each_ref().map(String::as_str)).unwrap()
    };
    let (from_file, from_api) =
        ("5d41402abc4b2a76b9719d911017c592", "0b6f7c1e-3a52-4d0c-9c55-1f2a3b4c5d6e");
    let host = site.on_host("kubelet");
    let fixed = in_pod("kube-controller-manager", from_file, "own");
    let certified = in_pod("kube-apiserver", from_api, "certified");
    let impostor = in_pod("kube-scheduler", from_api, "own");
    let components = [
        ("kubelet", host.port),
        ("kube-controller-manager", port_in(|| fixed.output())),
        ("kube-apiserver", port_in(|| certified.output())),
        ("kube-scheduler", port_in(|| impostor.output())),
    ];
    let _agent = site.agent(&components, &["--scrape-components", "--scrape-interval=1s"]);

    let names = components.map(|it| it.0).join(",");
    let outcome = site.capture(&format!("--component {names} -e heap --format pprof --tag before"));
    let saved = ["kube-apiserver", "kube-controller-manager", "kubelet"]
        .map(|name| format!("node-1_{name}_MemoryProfile_TIME_before.pprof"));
    assert_eq!((outcome.code, &*outcome.files), (1, &saved[..]), "{outcome:?}");
    assert!(outcome.stderr.contains("is in kube-system/kube-scheduler-node-1/"), "{outcome:?}");
    for requests in [host.requests(), fixed.output().unwrap(), certified.output().unwrap()] {
        assert!(requests.contains(&format!("/debug/pprof/heap [Bearer {TOKEN}]")), "{requests}");
    }

    let scraped = r#"goroutines{component="kubelet",source="scrape"}"#;
    wait_until("a scrape", || Ok(site.collector.total(scraped)? > 0)).unwrap();
    wait_until("the refusal in `targets`", || {
        let table = pilotlight_rig::output_of(&mut site.collector.client(&["targets"]))?;
        Ok(table.lines().any(|row| row.contains("kube-scheduler") && row.ends_with("untrusted")))
    })
    .unwrap();
    assert!(!impostor.output().unwrap().contains("/debug"));
}

/// Profiling that is off, a 403, a redirect, an endless answer and a CPU profile that is running
/// each have their own message.
#[test]
fn each_refusal_has_its_message() {
    let site = Site::start();
    let server = site.on_host("kube-scheduler");
    let _agent = site.agent(&[("kube-scheduler", server.port)], &[]);
    for (status, message) in [
        (404, "profiling is switched off"),
        (403, "is forbidden"),
        (302, "redirect, which is never followed"),
        (200, "over 8 MiB"),
    ] {
        server.answer(status);
        let outcome = site.capture("--component kube-scheduler -e heap");
        assert!(outcome.code == 1 && outcome.stderr.contains(message), "{outcome:?}");
    }
    assert!(!server.requests().contains("/elsewhere"));

    server.answer(0);
    let mut other = server.curl("/debug/pprof/profile?seconds=600").spawn().unwrap();
    wait_until("the other profile", || Ok(server.requests().contains("/profile ["))).unwrap();
    let outcome = site.capture("--component kube-scheduler -e cpu,mutex -d 1 --format pprof");
    other.kill().and_then(|()| other.wait()).unwrap();
    assert!(outcome.stderr.contains("a CPU profile is already running"), "{outcome:?}");
    assert_eq!(outcome.files, ["node-1_kube-scheduler_MutexProfile_TIME.pprof"]);
}
