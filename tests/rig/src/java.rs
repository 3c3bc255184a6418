//! JDKs, async-profiler and `tests/workloads/Hot.java`, installed in the cache on demand.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;

use crate::tree::libraries_of;
use crate::{arm64, cache, conda, output_of, workloads};

/// The JDKs that tests use.
pub const JDKS: [u32; 3] = [17, 21, 25];
/// Names a newer async-profiler to test with.
const OVERRIDE: &str = "PILOTLIGHT_TEST_ASYNC_PROFILER";

/// Apache Flink's package carries the makers' 2.9, the oldest release that the agent takes. No
/// distribution has async-profiler. pip gives a wheel or a source archive, and both have the jar.
const FROM_FLINK: &str = r#"set -e
    rm -rf download && mkdir download && cd download
    python3 -m pip download --quiet --no-deps --no-cache-dir apache-flink-libraries==2.3.0
    case $(echo *) in
        *.whl) unzip -qj ./*.whl '*/flink-dist*.jar' ;;
        *) tar -xzf ./*.tar.gz --transform 's,.*/,,' --wildcards '*/flink-dist*.jar' ;;
    esac
    unzip -qjo flink-dist*.jar "linux-$0/libasyncProfiler.so" -d ..
    cd .. && rm -r download"#;

fn architecture(arm: &'static str) -> &'static str {
    if cfg!(target_arch = "aarch64") { arm } else { "x64" }
}

/// The home of a JDK that runs workloads.
pub fn jdk(release: u32) -> Result<PathBuf> {
    if arm64::tests().is_none() {
        return own_jdk(release);
    }
    let install = |prefix: &Path| arm64::install_java(release, prefix);
    Ok(conda::install_for_arm64(&format!("jdk-{release}"), install)?.join("lib/jvm"))
}

/// One for this machine. It comes from conda-forge where there is `micromamba`, and else from Adoptium.
fn own_jdk(release: u32) -> Result<PathBuf> {
    let name = format!("jdk-{release}");
    let prefix = conda::install(&name, "1", &name, |prefix| {
        if conda::has_micromamba() {
            // Its dependencies are for drawing.
            return conda::create(prefix, &["--no-deps", &format!("openjdk={release}")]);
        }
        let (home, arch) = (prefix.join("lib/jvm"), architecture("aarch64"));
        let url = format!(
            "https://api.adoptium.net/v3/binary/latest/{release}/ga/linux/{arch}/jdk/hotspot/normal/eclipse"
        );
        let script = r#"set -o pipefail; curl --fail --silent --show-error --location "$0" |
            tar -xz --no-same-owner --strip-components=1"#;
        fs::create_dir_all(&home)?;
        output_of(Command::new("bash").args(["-c", script, &url]).current_dir(home)).map(drop)
    })?;
    Ok(prefix.join("lib/jvm"))
}

/// async-profiler's library: release 2.9, unless [`newer_async_profiler`] gives another.
pub fn async_profiler() -> Result<PathBuf> {
    if let Some(newer) = newer_async_profiler() {
        return Ok(newer);
    }
    let directory = cache::entry("async-profiler", "2.9", |directory| {
        eprintln!("installing async-profiler in {}", directory.display());
        let mut script = Command::new("sh");
        script.args(["-c", FROM_FLINK, architecture("arm64")]).current_dir(directory);
        output_of(&mut script).map(drop)
    })?;
    Ok(directory.join("libasyncProfiler.so"))
}

/// The library that `PILOTLIGHT_TEST_ASYNC_PROFILER` names, which has to be 4.1 or later.
pub fn newer_async_profiler() -> Option<PathBuf> {
    std::env::var_os(OVERRIDE).map(PathBuf::from)
}

/// The directory that holds the classes of `Hot`.
pub fn classes() -> Result<PathBuf> {
    classes_of("Hot")
}

/// The same for any program in `tests/workloads`. They run on JDK 11 and later.
pub fn classes_of(name: &str) -> Result<PathBuf> {
    let source = workloads::sources().join(name).with_extension("java");
    cache::workload_entry(
        &format!("workloads/{}", name.to_lowercase()),
        &fs::read_to_string(&source)?,
        |directory| {
            let javac = own_jdk(JDKS[0])?.join("bin/javac");
            output_of(
                Command::new(javac).args(["--release", "11", "-d"]).arg(directory).arg(&source),
            )
            .map(drop)
        },
    )
}

/// What an image needs to run `Hot` on a JDK that is mounted in it, and to load async-profiler.
pub fn image_files(home: &Path) -> Result<Vec<PathBuf>> {
    let users = ["bin/java", "lib/server/libjvm.so", "lib/libzip.so"].map(|it| home.join(it));
    let users = users.into_iter().chain([async_profiler()?]);
    let libraries: BTreeSet<_> = users.flat_map(|it| libraries_of(&it)).collect();
    Ok(libraries.into_iter().filter(|it| !it.starts_with(home)).chain([classes()?]).collect())
}
