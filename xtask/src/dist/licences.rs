//! Gathers the licences of the libraries in the binary, most of which ask to travel with it.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;
use std::path::Path;

use anyhow::{Context, Result};
use serde_json::Value;
use xshell::{Shell, cmd};

use super::platform::Platform;
use crate::{target_directory, toolchain};

/// A list of the crates with their terms, and then each distinct text once.
pub(super) fn third_party(sh: &Shell) -> Result<String> {
    let packages = linked_crates(sh)?;

    let mut report = String::from("The pilotlight binary includes these crates, and Preact.\n\n");
    let mut users_by_text = BTreeMap::<String, BTreeSet<&str>>::new();
    for package in &packages {
        let field = |name: &str| package[name].as_str().unwrap_or_default();
        let [name, version, terms, source] =
            ["name", "version", "license", "repository"].map(field);
        writeln!(report, "{name} {version}: {terms} {source}")?;
        let root = Path::new(field("manifest_path")).with_file_name("");
        let mut files = sh.read_dir(&root)?;
        if name == "dejavu" {
            // The fonts have terms of their own.
            for fonts in sh.read_dir(root.join("assets"))? {
                files.push(fonts.join("LICENSE"));
            }
        }
        for file in files {
            let called = file.file_name().unwrap_or_default().to_string_lossy().to_uppercase();
            if ["LICEN", "COPYING", "NOTICE"].iter().any(|it| called.starts_with(it))
                && let Ok(text) = sh.read_file(file)
            {
                users_by_text.entry(text.trim().to_owned()).or_default().insert(name);
            }
        }
    }
    users_by_text.entry(preact(sh)?).or_default().insert("Preact");
    for (text, users) in users_by_text {
        write!(report, "\n==== {} ====\n\n{text}\n", Vec::from_iter(users).join(", "))?;
    }
    Ok(report)
}

/// The licence of the web page's one library, which the collector's build has installed.
fn preact(sh: &Shell) -> Result<String> {
    let target = target_directory()?;
    // The tests pack a debug build, and may never have made another.
    let builds = sh.read_dir(target.join("release/build")).into_iter().flatten();
    let places = builds.map(|build| build.join("out/ui-source")).chain(["collector/ui".into()]);
    let mut texts = places.map(|place| sh.read_file(place.join("node_modules/preact/LICENSE")));
    let text = texts.find_map(Result::ok);
    Ok(text.context("cannot find Preact's licence (run `npm ci` in collector/ui)")?.trim().into())
}

/// Others' packages that `pilotlight` depends on here, without those for its build scripts and
/// tests, as `cargo metadata` gives them.
pub(crate) fn linked_crates(sh: &Shell) -> Result<Vec<Value>> {
    let tree = cmd!(sh, "cargo tree --locked --package=pilotlight --edges=normal --prefix=none");
    let tree = tree.args(Platform::HOST.features()).read()?;
    // A line begins `NAME vVERSION`.
    let linked = BTreeSet::from_iter(tree.lines().filter_map(|line| {
        let mut words = line.split(' ');
        Some((words.next()?, words.next()?.strip_prefix('v')?))
    }));
    let mut packages = toolchain::packages(sh)?;
    packages.retain(|package| {
        let field = |name: &str| package[name].as_str().unwrap_or_default();
        !package["source"].is_null() && linked.contains(&(field("name"), field("version")))
    });
    Ok(packages)
}
