//! Builds the programs in `tests/workloads` on demand, once for all test processes.

use std::fs;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use crate::{cache, cross, output_of};

/// A program with a known profile, which runs for as many seconds as its argument says. All but
/// [`Deep`](Self::Deep) spend 75% of their time in `heavy` and 25% in `light`, under `outer`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Workload {
    /// Optimised, without frame pointers, and through libc's `qsort`.
    C,
    /// 300 frames of `recurse` above `leaf`.
    Deep,
    Cpp,
    Rust,
    /// Statically linked.
    Musl,
    /// Stripped, as are the next two.
    Go,
    GoPie,
    GoCgo,
}

impl Workload {
    /// The file's name, which is also its process's.
    pub fn name(self) -> &'static str {
        match self {
            Self::C => "split_c",
            Self::Deep => "deep",
            Self::Cpp => "split_cpp",
            Self::Rust => "split_rs",
            Self::Musl => "split_musl",
            Self::Go => "split_go",
            Self::GoPie => "split_go_pie",
            Self::GoCgo => "split_go_cgo",
        }
    }

    /// Builds the program if need be, and returns its path.
    pub fn build(self) -> Result<PathBuf> {
        let name = self.name();
        let optimised = ["-O2", "-fomit-frame-pointer"];
        let go = |cgo: &str, mode: &str, sources: &[&str]| {
            let (cgo, mode) = (format!("CGO_ENABLED={cgo}"), format!("-buildmode={mode}"));
            // Go takes its flags first, and a conda-forge Go would look for its own C compiler.
            let compiler = ["env", "CC=gcc", &cgo, "go", "build", "-ldflags=-s -w", &mode];
            build(name, &compiler, sources, &[])
        };
        match self {
            Self::C => compile_c(name, "split.c", &optimised),
            Self::Deep => compile_c(name, "deep.c", &["-O1", "-fno-omit-frame-pointer"]),
            Self::Cpp => build(name, &["g++"], &["split.cpp"], &optimised),
            Self::Rust => build(name, &["rustc"], &["split.rs"], &["-Copt-level=3"]),
            Self::Musl => build(name, &["musl-gcc", "-static"], &["split.c"], &optimised),
            Self::Go => go("0", "exe", &["split.go"]),
            Self::GoPie => go("0", "pie", &["split.go"]),
            Self::GoCgo => go("1", "exe", &["split.go", "split_cgo.go"]),
        }
    }
}

/// The directory of the workloads' sources.
pub fn sources() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).with_file_name("workloads")
}

/// Compiles one C file of `tests/workloads` with gcc, into a file called `name`.
pub fn compile_c(name: &str, source: &str, flags: &[&str]) -> Result<PathBuf> {
    build(name, &["gcc"], &[source], flags)
}

/// Runs `COMPILER… -o NAME FILES… FLAGS…` in `tests/workloads`, unless that has been done since
/// those files and the headers and linker scripts beside them last changed. The result is shared:
/// copy it before deleting or changing it.
pub fn build(name: &str, compiler: &[&str], files: &[&str], flags: &[&str]) -> Result<PathBuf> {
    let mut inputs: Vec<_> = files.iter().map(|file| sources().join(file)).collect();
    for entry in fs::read_dir(sources())? {
        let path = entry?.path();
        inputs.extend(path.extension().is_some_and(|e| e == "h" || e == "ld").then_some(path));
    }
    inputs.sort();
    let read = |path: &PathBuf| fs::read(path).with_context(|| path.display().to_string());
    let contents = inputs.iter().map(read).collect::<Result<Vec<_>>>()?;

    let entry = format!("workloads/{name}-{}", digest((compiler, files, flags)));
    let directory = cache::workload_entry(&entry, &digest(contents), |directory| {
        let words = match cache::arm64_tests() {
            Some(_) => cross::compiler(compiler)?,
            None => compiler.iter().copied().map(str::to_owned).collect(),
        };
        let (program, arguments) = words.split_first().context("no compiler was given")?;
        let mut command = Command::new(program);
        command.current_dir(sources()).args(arguments).arg("-o").arg(directory.join(name));
        output_of(command.args(files).args(flags)).map(drop)
    })?;
    Ok(directory.join(name))
}

fn digest(value: impl Hash) -> String {
    format!("{:016x}", BuildHasherDefault::<DefaultHasher>::default().hash_one(value))
}
