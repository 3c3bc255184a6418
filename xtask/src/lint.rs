//! The checks that run no code.

use anyhow::{Result, ensure};
use xshell::{Shell, cmd};

use crate::{ebpf, install, manifest};

/// Runs every check, so that one run shows all that is wrong.
pub(crate) fn run(sh: &Shell) -> Result<()> {
    install::packages(
        sh,
        &[install::BUILD, &[("shellcheck", &["shellcheck"]), ("git", &["git"])]],
    )?;
    install::tool(sh, &install::NODE)?;
    install::ui_dependencies(sh)?;
    for (subcommand, component) in [("fmt", "rustfmt"), ("clippy", "clippy")] {
        if cmd!(sh, "cargo {subcommand} --version").ignore_stderr().read().is_err() {
            cmd!(sh, "rustup component add {component}").run()?;
        }
    }

    let clippy = cmd!(sh, "cargo clippy --locked --workspace --all-targets");
    let results = [
        cmd!(sh, "cargo fmt --all --check").run().map_err(Into::into),
        shellcheck(sh),
        cmd!(sh, "npm --prefix collector/ui run lint").run().map_err(Into::into),
        cmd!(sh, "npm --prefix collector/ui run typecheck").run().map_err(Into::into),
        manifest::build(sh, true),
        ebpf::build(sh, true),
        ebpf::clippy(sh),
        clippy.args(["--keep-going", "--", "--deny", "warnings"]).run().map_err(Into::into),
    ];
    let failures: Vec<_> = results.iter().filter_map(|result| result.as_ref().err()).collect();
    failures.iter().for_each(|failure| eprintln!("xtask: {failure:#}"));
    ensure!(failures.is_empty(), "{} of {} checks failed", failures.len(), results.len());
    Ok(())
}

fn shellcheck(sh: &Shell) -> Result<()> {
    let listed = cmd!(sh, "git ls-files -z --cached --others --exclude-standard *.sh").read()?;
    let scripts = listed.split_terminator('\0');
    Ok(cmd!(sh, "shellcheck --external-sources .ci/run {scripts...}").run()?)
}
