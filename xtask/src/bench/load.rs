//! What the profilers are pointed at. A native load keeps every core busy until its node is dropped.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use pilotlight_rig::workloads::compile_c;
use pilotlight_rig::{Container, Containerd, Workload};
use xshell::Shell;

use crate::toolchain;

use super::slowdown::Work;

const A_DAY: &str = "86400";

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub(super) enum Load {
    /// The native workloads: C, C++, Rust, musl, Go and the deep recursion
    Steady,
    /// The same beside a server, whose 50 clients make 2,500 requests a second
    Server,
    /// 100 containers and 1,000 processes, with half of the samples on new stacks
    Containers,
    /// rustc and gcc, compiling in a loop
    Builds,
    /// A Flask app under gunicorn, beside py-spy
    Python,
    /// javac on its own sources, beside async-profiler
    Java,
    /// TypeScript's checker on the web page, beside --cpu-prof
    Node,
    /// DokuWiki under php-fpm
    Php,
    /// A Sinatra app under Puma
    Ruby,
    /// The C# compiler
    Dotnet,
    /// 100 containers that sleep
    Idle,
    /// javac and TypeScript's checker, at the 10,000 samples a second of 100 busy cores
    Large,
    /// Sorting on every core, with the agent paused half of the time
    Slowdown,
    /// The same, with nothing but page faults on every core
    Faults,
    /// A capture of leaks, on a program that does little but allocate
    Leaks,
    /// Two processes that do nothing but switch, with and without a capture of their waits
    Switches,
}

pub(super) enum Kind {
    /// Measured beside bcc and perf.
    Native(Native),
    /// Measured beside bcc, and for some runtimes beside their own profiler.
    Application(Application),
    Idle,
    Large,
    Slowdown(Work),
    Leaks,
    Switches,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Application {
    Python,
    Java,
    Node,
    Php,
    Ruby,
    Dotnet,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Native {
    Steady,
    Server,
    Containers,
    Builds,
}

impl Load {
    pub(super) fn kind(self) -> Kind {
        match self {
            Self::Steady => Kind::Native(Native::Steady),
            Self::Server => Kind::Native(Native::Server),
            Self::Containers => Kind::Native(Native::Containers),
            Self::Builds => Kind::Native(Native::Builds),
            Self::Python => Kind::Application(Application::Python),
            Self::Java => Kind::Application(Application::Java),
            Self::Node => Kind::Application(Application::Node),
            Self::Php => Kind::Application(Application::Php),
            Self::Ruby => Kind::Application(Application::Ruby),
            Self::Dotnet => Kind::Application(Application::Dotnet),
            Self::Idle => Kind::Idle,
            Self::Large => Kind::Large,
            Self::Slowdown => Kind::Slowdown(Work::Sorting),
            Self::Faults => Kind::Slowdown(Work::PageFaults),
            Self::Leaks => Kind::Leaks,
            Self::Switches => Kind::Switches,
        }
    }

    pub(super) fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }
}

impl Native {
    pub(super) fn start<'a>(self, sh: &Shell, node: &'a Containerd) -> Result<Vec<Container<'a>>> {
        match self {
            Self::Steady => steady(node),
            Self::Server => {
                let program = compile_c("server", "server.c", &["-O2", "-pthread"])?;
                let server = node.container("server").run(program, &[])?;
                Ok(steady(node)?.into_iter().chain([server]).collect())
            }
            Self::Containers => containers(node),
            Self::Builds => builds(sh, node),
        }
    }
}

/// How many copies of a load that fills `cores` it takes to fill this machine.
fn copies(cores: usize) -> Result<usize> {
    Ok(std::thread::available_parallelism()?.get().div_ceil(cores))
}

fn steady(node: &Containerd) -> Result<Vec<Container<'_>>> {
    use Workload::{C, Cpp, Deep, Go, Musl, Rust};
    let workloads = [C, Cpp, Rust, Musl, Go, Deep];
    let programs = workloads.into_iter().map(Workload::build).collect::<Result<Vec<_>>>()?;
    let all = programs.iter().cycle().take(programs.len() * copies(programs.len())?);
    all.enumerate().map(|(n, path)| node.container(&format!("c{n}")).run(path, &[A_DAY])).collect()
}

fn containers(node: &Containerd) -> Result<Vec<Container<'_>>> {
    let program = compile_c("paths", "paths.c", &["-O2", "-fomit-frame-pointer"])?;
    // Each is held still until the last has started, which would otherwise take minutes.
    let start = |n| {
        let spec = node.container(&format!("c{n}")).in_pod("bench", &format!("pod-{n}"), "paths");
        let container = spec.run(&program, &["10", A_DAY])?;
        container.cgroup().freeze(true)?;
        Ok(container)
    };
    let started = (0..100).map(start).collect::<Result<Vec<_>>>()?;
    started.iter().try_for_each(|container| container.cgroup().freeze(false))?;
    Ok(started)
}

/// Compiles two of this project's dependencies, with the host's compilers mounted in containers.
fn builds<'a>(sh: &Shell, node: &'a Containerd) -> Result<Vec<Container<'a>>> {
    const RUSTC: &str = r#"while "$0/bin/rustc" --edition=2021 --crate-type=lib -O --cap-lints=allow \
        --cfg='feature="std"' --out-dir=/tmp "$1/src/lib.rs"; do :; done"#;
    const GCC: &str = r#"while :; do for file in "$1"/zstd/lib/*compress/*.c; do
        gcc -O2 -c -o /tmp/out.o "$file" || exit; done; done"#;

    let sysroot = toolchain::sysroot(sh)?.canonicalize()?;
    let rust = crate_source(sh, "regex-syntax")?;
    let c = crate_source(sh, "zstd-sys")?;
    let mut started = Vec::new();
    for n in 0..copies(2)? {
        for (name, script, source) in [("rustc", RUSTC, &rust), ("gcc", GCC, &c)] {
            let system = ["/usr", "/lib", "/lib64"].map(Path::new).into_iter();
            let mounts = system.filter(|path| path.exists()).chain([&*sysroot, source]);
            let spec = mounts.fold(node.container(&format!("{name}{n}")), |s, path| s.mount(path));
            let paths = [&sysroot, source].map(|path| path.to_string_lossy());
            started.push(spec.run("sh", &["-c", script, &paths[0], &paths[1]])?);
        }
    }
    Ok(started)
}

/// The directory of one of this project's dependencies.
pub(super) fn crate_source(sh: &Shell, name: &str) -> Result<PathBuf> {
    let packages = toolchain::packages(sh)?;
    let package = packages.iter().find(|package| package["name"] == name);
    let source = package.and_then(|package| Path::new(package["manifest_path"].as_str()?).parent());
    source.map(Path::to_owned).with_context(|| format!("{name} is no longer a dependency"))
}
