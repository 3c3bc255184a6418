//! The checks that run no code.

mod cycles;

use anyhow::{Result, ensure};
use pilotlight_rig::conda;
use xshell::{Shell, cmd};

use crate::{ebpf, install, manifest};

/// Runs every check, so that one run shows all that is wrong.
pub(crate) fn run(sh: &Shell) -> Result<()> {
    install::packages(sh, &[install::BUILD, &[("shellcheck", &["shellcheck"])]])?;
    install::tool(sh, &install::NODE)?;
    install::ui_dependencies(sh)?;
    for (subcommand, component) in [("fmt", "rustfmt"), ("clippy", "clippy")] {
        if cmd!(sh, "cargo {subcommand} --version").ignore_stderr().read().is_err() {
            cmd!(sh, "rustup component add {component}").run()?;
        }
    }

    // Most of the other checks use one core, or wait for a download.
    let for_clippy = sh.clone();
    let of_clippy = std::thread::spawn(move || {
        [clippy(&for_clippy, &[]), clippy(&for_clippy, &["--no-default-features"])]
    });
    let mut results = vec![
        cmd!(sh, "cargo fmt --all --check").run().map_err(Into::into),
        shellcheck(sh),
        actionlint(sh),
        cmd!(sh, "npm --prefix collector/ui run lint").run().map_err(Into::into),
        cmd!(sh, "npm --prefix collector/ui run typecheck").run().map_err(Into::into),
        cycles::check(sh),
        manifest::build(sh, true),
        ebpf::build(sh, true),
        ebpf::clippy(sh),
        client_needs_no_linux(sh),
    ];
    results.extend(of_clippy.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
    let failures: Vec<_> = results.iter().filter_map(|result| result.as_ref().err()).collect();
    failures.iter().for_each(|failure| eprintln!("xtask: {failure:#}"));
    ensure!(failures.is_empty(), "{} of {} checks failed", failures.len(), results.len());
    Ok(())
}

fn clippy(sh: &Shell, flags: &[&str]) -> Result<()> {
    let all = ["--locked", "--workspace", "--all-targets", "--keep-going"];
    Ok(cmd!(sh, "cargo clippy {all...} {flags...} -- --deny warnings").run()?)
}

/// Without the agent, the binary that is built for a Mac has none of the crates that need Linux.
fn client_needs_no_linux(sh: &Shell) -> Result<()> {
    const LINUX_ONLY: [&str; 5] =
        ["pilotlight-agent", "aya", "perf-event", "procfs", "linux-raw-sys"];
    let build = ["--package=pilotlight", "--no-default-features", "--target=aarch64-apple-darwin"];
    let tree = cmd!(sh, "cargo tree --locked {build...} --edges=normal --prefix=none").read()?;
    let found = tree.lines().find(|line| LINUX_ONLY.iter().any(|name| line.starts_with(name)));
    ensure!(
        found.is_none(),
        "the binary needs {} without the feature `agent`",
        found.unwrap_or("")
    );
    Ok(())
}

fn shellcheck(sh: &Shell) -> Result<()> {
    let listed = cmd!(sh, "git ls-files -z --cached --others --exclude-standard *.sh").read()?;
    let scripts = listed.split_terminator('\0');
    Ok(cmd!(sh, "shellcheck --external-sources .ci/run {scripts...}").run()?)
}

/// Checks the GitHub workflows.
fn actionlint(sh: &Shell) -> Result<()> {
    let actionlint = conda::prefix("actionlint=1.7.12")?.join("bin/actionlint");
    Ok(cmd!(sh, "{actionlint}").run()?)
}
