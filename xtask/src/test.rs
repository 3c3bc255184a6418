//! Runs the tests, and builds and installs only what the chosen ones need.

use std::ffi::OsString;
use std::path::Path;

use anyhow::{Context, Result};
use pilotlight_rig::{S3, java, kubernetes, pyroscope};
use xshell::{Shell, cmd};

use crate::CORPUS_VARIABLE;
use crate::install::{self, BUILD, CHROMIUM, CONTAINERS, DOWNLOADS, KUBERNETES, POSTGRES, TESTS};
use crate::run::run_as_root;

/// What a test needs beyond the build.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Need {
    Browser,
    /// With the distribution's other programs that tests run, and Go.
    Containers,
    Java,
    Kubernetes,
    /// Its official client.
    Mcp,
    Prometheus,
    /// Pyroscope's.
    Sdks,
    /// MinIO, PostgreSQL and PgBouncer.
    SharedStore,
}

use Need::{Browser, Containers, Java, Kubernetes, Mcp, Prometheus, Sdks, SharedStore};

const EVERYTHING: &[Need] =
    &[Browser, Containers, Java, Kubernetes, Mcp, Prometheus, Sdks, SharedStore];

/// By the start of an end-to-end test's name. One that is not here gets everything.
const END_TO_END: &[(&str, &[Need])] = &[
    ("answers::", &[]),
    ("collector_errors::", &[]),
    ("deleting::", &[]),
    ("http_api::", &[]),
    ("senders::", &[]),
    ("storage::", &[]),
    ("upgrade::", &[]),
    ("alerts::", &[Kubernetes, Prometheus]),
    ("terminal::", &[Containers, Kubernetes]),
    ("advice::", &[Containers, Java]),
    ("mcp::", &[Containers, Mcp]),
    ("chart::", &[Kubernetes]),
    ("clients::", &[Browser]),
    ("kills::", &[Browser, Containers, SharedStore]),
    ("web::", &[Browser]),
    ("access::", &[Browser, Containers]),
    ("reports::", &[Browser, Containers]),
    ("arm64::", &[Containers]),
    ("choosing::", &[Containers]),
    ("containers::", &[Containers]),
    ("delivery::", &[Containers]),
    ("discovery::", &[Containers]),
    ("engines::", &[Containers]),
    ("go::", &[Containers]),
    ("kernels::", &[Containers]),
    ("limits::", &[Containers]),
    ("nodes::", &[Containers]),
    ("privacy::", &[Containers]),
    ("querying::", &[Containers]),
    ("record::", &[Containers]),
    ("sampler::", &[Containers]),
    ("symbols::", &[Containers]),
    ("unwinding::", &[Containers]),
    ("uploads::", &[Containers, SharedStore]),
    ("volumes::", &[Containers]),
    ("files::", &[Containers, Sdks]),
    ("jvm::", &[Containers, Java]),
    ("lines::", &[Browser, Containers, Java]),
    ("memory::", &[Containers, Java]),
    ("runtimes::", &[Containers, Java]),
    ("waits::", &[Containers, Java]),
    ("capture_service::", &[Containers, SharedStore]),
    ("regressions::", &[Containers, SharedStore]),
    ("scaling::", &[Containers, SharedStore]),
];

pub(crate) fn run(sh: &Shell, arguments: &[OsString]) -> Result<()> {
    install::packages(sh, &[BUILD, DOWNLOADS])?;
    install::tool(sh, &install::NODE)?;
    install::nextest(sh)?;
    build_page(sh)?;
    // The whole workspace, as a part of it would build its dependencies anew with fewer features.
    let mut flags = vec!["--locked", "--workspace"];
    flags.extend(targets(&sh.current_dir(), arguments));
    // The tests of the corpus are marked as ignored, so that they are listed as skipped without it.
    if sh.var_os(CORPUS_VARIABLE).is_some() {
        flags.push("--run-ignored=all");
    } else {
        eprintln!("xtask: skipping the tests of the corpus, as {CORPUS_VARIABLE} is not set");
    }

    // Listing builds the tests. It would refuse a flag that only a run takes.
    let filters = Vec::from_iter(filters(arguments));
    let flags = &flags;
    let list = cmd!(sh, "cargo nextest list {flags...} --message-format oneline {filters...}");
    if arguments.is_empty() {
        // The downloads need little CPU time, so they go on beside the build.
        let for_tools = sh.clone();
        let tools = std::thread::spawn(move || provide_all(&for_tools, EVERYTHING));
        let listed = list.read();
        tools.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?;
        listed?;
        cmd!(sh, "npm --prefix collector/ui test").run()?;
    } else {
        provide_all(sh, &Vec::from_iter(list.read()?.lines().flat_map(needs_of).copied()))?;
    }
    // `.config/nextest.toml` says how many of these slots each test takes.
    let slots =
        format!("NEXTEST_TEST_THREADS={}", 8 * std::thread::available_parallelism()?.get() + 7);
    let run = ["env", &slots, "cargo", "nextest", "run"];
    let words = Vec::from_iter(run.iter().chain(flags).map(OsString::from));
    run_as_root(sh, words.iter().chain(arguments)).context("the tests did not pass")
}

/// Runs the tests that `filters` name, those that CI leaves out too, and shows their output.
pub(crate) fn run_outside_ci(sh: &Shell, filters: &[&str]) -> Result<()> {
    sh.set_var("NEXTEST_PROFILE", "outside-ci");
    run(sh, &Vec::from_iter(filters.iter().chain(&["--no-capture"]).map(OsString::from)))
}

/// A debug build reads the page from `collector/ui/dist`.
fn build_page(sh: &Shell) -> Result<()> {
    install::ui_dependencies(sh)?;
    Ok(cmd!(sh, "npm --prefix collector/ui run build").quiet().ignore_stdout().run()?)
}

/// The words before the first flag, and each filterset.
fn filters(arguments: &[OsString]) -> impl Iterator<Item = &OsString> {
    let sets = arguments.windows(2).filter(|pair| pair[0] == "-E" || pair[0] == "--filterset");
    names(arguments).iter().chain(sets.flatten())
}

fn names(arguments: &[OsString]) -> &[OsString] {
    let is_flag = |word: &OsString| word.as_encoded_bytes().starts_with(b"-");
    &arguments[..arguments.iter().position(is_flag).unwrap_or(arguments.len())]
}

/// A filter that begins with a module, as `storage::` does, needs only the tests that have one so named.
fn targets(root: &Path, arguments: &[OsString]) -> &'static [&'static str] {
    let modules = names(arguments).iter().map(|name| Some(name.to_str()?.split_once("::")?.0));
    let Some(modules) = modules.collect::<Option<Vec<_>>>().filter(|it| !it.is_empty()) else {
        return &[];
    };
    let has = |folder: &str, module: &str| {
        let path = root.join(folder).join(module);
        path.is_dir() || path.with_extension("rs").is_file()
    };
    let all_in =
        |folders: &[&str]| modules.iter().all(|it| folders.iter().any(|folder| has(folder, it)));
    match (
        all_in(&["tests/e2e"]),
        all_in(&["agent/src", "client/src", "collector/src", "profile/src", "report/src"]),
    ) {
        (true, false) => &["--test", "e2e"],
        (false, true) => &["--lib"],
        _ => &[],
    }
}

/// Takes a line of nextest's list: the test's binary, and its name.
fn needs_of(line: &str) -> &'static [Need] {
    match line.split_once(' ').unwrap_or((line, "")) {
        ("pilotlight::e2e", name) => {
            let known = END_TO_END.iter().find(|(start, _)| name.starts_with(start));
            known.map_or(EVERYTHING, |&(_, needs)| needs)
        }
        ("pilotlight-agent" | "pilotlight-rig", _) => &[Containers],
        ("pilotlight-collector", name) if name.contains("shared") => &[SharedStore],
        _ => &[],
    }
}

fn provide_all(sh: &Shell, needed: &[Need]) -> Result<()> {
    EVERYTHING.iter().filter(|need| needed.contains(need)).try_for_each(|&need| provide(sh, need))
}

fn provide(sh: &Shell, need: Need) -> Result<()> {
    match need {
        Browser => install::packages(sh, &[&[CHROMIUM]]),
        Containers => {
            install::packages(sh, &[CONTAINERS, TESTS])?;
            install::tool(sh, &install::GO)?;
            install::grpcurl(sh)
        }
        Java => {
            java::JDKS.into_iter().try_for_each(|release| java::jdk(release).map(drop))?;
            java::async_profiler().map(drop)
        }
        Kubernetes => {
            install::packages(sh, &[KUBERNETES])?;
            kubernetes::tools().map(drop)
        }
        Mcp => pilotlight_rig::mcp::client().map(drop),
        Prometheus => {
            pilotlight_rig::Prometheus::install()?;
            pilotlight_rig::Prometheus::promtool().map(drop)
        }
        Sdks => {
            pyroscope::python()?;
            pyroscope::node(&install::search_path(sh)?).map(drop)
        }
        SharedStore => {
            install::packages(sh, &[&[POSTGRES, install::PGBOUNCER]])?;
            install::tool(sh, &install::GO)?;
            S3::install(&install::search_path(sh)?).map(drop)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A module's tests build only their own binary, and ask only for their own tools.
    #[test]
    fn filter_narrows_the_work() {
        let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
        let built =
            |words: &[&str]| targets(&root, &Vec::from_iter(words.iter().map(OsString::from)));
        assert_eq!(built(&["storage::old", "web::", "--no-capture"]), ["--test", "e2e"]);
        assert_eq!(built(&["function::"]), ["--lib"]);
        for all in [&[][..], &["old_data"], &["storage::", "function::"], &["-E", "test(web::)"]] {
            assert_eq!(built(all), [""; 0]);
        }
        assert_eq!(needs_of("pilotlight::e2e web::page"), [Browser]);
        assert_eq!(needs_of("pilotlight::e2e kubernetes::chart"), EVERYTHING);
        assert_eq!(needs_of("pilotlight-profile time::tests::times"), []);
    }
}
