//! A slower image is rolled out, reported, and rolled back.

use std::time::{Duration, Instant};

use serde_json::Value;

use super::site::Site;
use crate::regressions::{assert_same_figure, comparison_path, service};

const OLD: &str = "localhost/pay:1";
const NEW: &str = "localhost/pay:2";
/// A verdict takes minutes of samples, which is longer than the rig waits for anything else.
const TIMEOUT: Duration = Duration::from_secs(240);

/// Each also has a tag that no pod names, and that comes first in the alphabet.
pub(super) fn add_images(site: &Site) {
    for (name, is_slower) in [(OLD, false), (NEW, true)] {
        let program = [service(is_slower)];
        site.cluster.add_image(name, &program, &[program[0].to_str().unwrap()]).unwrap();
        site.run(&format!(
            "ctr -n k8s.io images tag --force {name} {}",
            name.replace("pay", "alias")
        ));
        // A pull would file it under its digest too, and CRI knows the digest only by that name.
        let pulled = format!("localhost/pay@{}", digest_of(site, name));
        site.run(&format!("ctr -n k8s.io images tag --force {name} {pulled}"));
    }
}

fn digest_of(site: &Site, name: &str) -> String {
    let listed = site.run(&format!("ctr -n k8s.io images list name=={name}"));
    listed.split_whitespace().find(|word| word.starts_with("sha256:")).unwrap().to_owned()
}

/// The Deployment `pay` has run the old image for a while.
pub(super) fn regression_is_found_and_kept(site: &Site) {
    site.kubectl(&format!("-n shop set image deployment/pay server={NEW}"));
    let found = rollouts_once(site, |rollouts| rollouts[0]["judgement"]["verdict"] == "regression");
    assert_is_the_slowdown(site, &found[0]);
    assert_eq!(found[0]["rolled_back_at"], "");

    site.kubectl("-n shop rollout undo deployment/pay");
    let kept = rollouts_once(site, |rollouts| {
        rollouts[1]["rolled_back_at"].as_str().is_some_and(|time| !time.is_empty())
    });
    eprintln!("{}", site.run("kubectl pilotlight regressions"));
    assert_eq!(kept.as_array().unwrap().len(), 2, "{kept}");
    assert_eq!([&kept[0]["image"], &kept[0]["time"]], [&OLD.into(), &kept[1]["rolled_back_at"]]);
    assert_is_the_slowdown(site, &kept[1]);
}

/// The rows of `cpu` in what the overview asks for, once they are as wanted. The newest is first.
fn rollouts_once(site: &Site, is_wanted: impl Fn(&Value) -> bool) -> Value {
    let began = Instant::now();
    let get = format!("{} https://{}/api/v1/regressions", site.curl(), Site::COLLECTOR);
    loop {
        let mut list: Value = serde_json::from_str(&site.run(&get)).unwrap();
        list["rollouts"].as_array_mut().unwrap().retain(|it| it["judgement"]["type"] == "cpu");
        if is_wanted(&list["rollouts"]) {
            eprintln!("listed after {:.0?}", began.elapsed());
            return list["rollouts"].take();
        }
        assert!(began.elapsed() < TIMEOUT, "{list}");
        std::thread::sleep(Duration::from_secs(1));
    }
}

fn assert_is_the_slowdown(site: &Site, rollout: &Value) {
    let judgement = &rollout["judgement"];
    assert_eq!([&rollout["previous_image"], &rollout["image"]], [OLD, NEW], "{rollout}");
    assert_eq!(
        [&judgement["verdict"], &judgement["changes"][0]["function"]],
        ["regression", "main.price"],
        "{rollout}"
    );
    for (name, field) in [(OLD, "previous_digest"), (NEW, "digest")] {
        assert_eq!(rollout[field], digest_of(site, name));
    }
    assert_ne!(rollout["previous_digest"], rollout["digest"]);
    assert_same_figure(rollout, &site.get(&comparison_path(rollout)));
}
