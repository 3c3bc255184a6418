//! Says where the web page is. For a release it builds the page, from a copy so that the source tree
//! stays clean. Other builds use `ui/dist` as they run, so an edit to the page compiles no Rust.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs, io};

/// All that the page is built from.
const INPUTS: [&str; 7] = [
    ".npmrc",
    "index.html",
    "package.json",
    "package-lock.json",
    "src",
    "tsconfig.json",
    "vite.config.ts",
];

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    let page = if env::var_os("CARGO_CFG_DEBUG_ASSERTIONS").is_some() {
        std::path::absolute("ui/dist")
    } else {
        build()
    };
    match page {
        Ok(page) => println!("cargo::rustc-env=PILOTLIGHT_PAGE={}", page.display()),
        Err(error) => println!("cargo::error=cannot build the web page: {error}"),
    }
}

fn build() -> io::Result<PathBuf> {
    let out_dir = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets OUT_DIR"));
    let work = out_dir.join("ui-source");
    if work.join("src").exists() {
        fs::remove_dir_all(work.join("src"))?;
    }
    fs::create_dir_all(&work)?;
    for input in INPUTS {
        println!("cargo::rerun-if-changed=ui/{input}");
        copy(&Path::new("ui").join(input), &work.join(input))?;
    }
    let lock = fs::read(work.join("package-lock.json"))?;
    let installed = work.join("node_modules/.installed-lock");
    if fs::read(&installed).ok().as_ref() != Some(&lock) {
        run(Command::new("npm").args(["ci", "--omit=dev", "--no-audit", "--no-fund"]), &work)?;
        fs::write(installed, lock)?;
    }
    run(Command::new("npm").args(["run", "build"]), &work)?;
    Ok(work.join("dist"))
}

fn copy(from: &Path, to: &Path) -> io::Result<()> {
    if !from.is_dir() {
        return fs::copy(from, to).map(drop);
    }
    fs::create_dir_all(to)?;
    fs::read_dir(from)?.try_for_each(|entry| {
        let name = entry?.file_name();
        copy(&from.join(&name), &to.join(&name))
    })
}

fn run(npm: &mut Command, directory: &Path) -> io::Result<()> {
    const NEEDS: &str = "it takes Node.js 20.19 or later, with npm";
    // Cargo reads a build script's stdout as instructions.
    match npm.current_dir(directory).stdout(io::stderr()).status() {
        Ok(status) if status.success() => Ok(()),
        Ok(status) => panic!("cannot build the web page: {npm:?} ended with {status} ({NEEDS})"),
        Err(error) => Err(io::Error::other(format!("cannot run npm: {error} ({NEEDS})"))),
    }
}
