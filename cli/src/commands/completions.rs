//! `pilotlight completions`, and the answers to a shell's or kubectl's Tab.

use std::io::{self, Write};
use std::path::Path;
use std::process::ExitCode;

use anyhow::Result;
use clap::Command;
use clap_complete::CompleteEnv;
use clap_complete::env::{Bash, Elvish, EnvCompleter, Fish, Powershell, Zsh};

use crate::output;

const PROGRAM: &str = "pilotlight";
/// The scripts run this program again with the shell's name in this variable.
const VARIABLE: &str = "PILOTLIGHT_COMPLETE";
/// The name by which kubectl looks for what completes `kubectl pilotlight`.
const KUBECTL_COMPLETER: &str = "kubectl_complete-pilotlight";
/// Bits of cobra's `ShellCompDirective`.
const NO_SPACE: u8 = 2;
const NO_FILES: u8 = 4;

#[derive(Debug, clap::Args)]
#[command(
    after_help = "Put `source <(pilotlight completions bash)` in ~/.bashrc, or the same for zsh in \
    ~/.zshrc. For `kubectl pilotlight`, link kubectl_complete-pilotlight to this program, anywhere in PATH."
)]
pub(crate) struct Args {
    /// The shell to print a script for
    #[arg(ignore_case = true)]
    shell: Shell,
}

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
enum Shell {
    Bash,
    Zsh,
    Fish,
    Elvish,
    Powershell,
}

pub(crate) fn run(Args { shell }: Args) -> Result<ExitCode> {
    let shell: &dyn EnvCompleter = match shell {
        Shell::Bash => &Bash,
        Shell::Zsh => &Zsh,
        Shell::Fish => &Fish,
        Shell::Elvish => &Elvish,
        Shell::Powershell => &Powershell,
    };
    output::to_stdout(|out| shell.write_registration(VARIABLE, PROGRAM, PROGRAM, PROGRAM, out))?;
    Ok(ExitCode::SUCCESS)
}

/// If this process was started to complete a word, does so and exits.
pub(crate) fn answer_if_asked(command: fn() -> Command) {
    CompleteEnv::with_factory(command).var(VARIABLE).complete();
    let program = std::env::args_os().next().unwrap_or_default();
    if Path::new(&program).file_stem().is_some_and(|name| name == KUBECTL_COMPLETER) {
        // kubectl offers files if it gets no answer, which is the best that is left.
        _ = answer_kubectl(command(), &mut io::stdout().lock());
        std::process::exit(0);
    }
}

/// kubectl passes the words after `kubectl pilotlight`, the last of them unfinished or empty. It
/// reads a candidate from each line, with its description after a tab, and then `:DIRECTIVE`.
fn answer_kubectl(mut command: Command, out: &mut dyn Write) -> io::Result<()> {
    let mut words = Vec::from_iter(std::env::args_os());
    if words.len() == 1 {
        words.push("".into());
    }
    let last = words.len() - 1;
    // cobra's scripts put `--flag=` back themselves.
    let unfinished = words[last].to_string_lossy().into_owned();
    let flag = unfinished.find('=').filter(|_| unfinished.starts_with("--"));
    let flag = &unfinished[..flag.map_or(0, |equals| equals + 1)];
    let directory = std::env::current_dir().ok();
    let found = clap_complete::engine::complete(&mut command, words, last, directory.as_deref())?;
    let mut directive = NO_FILES;
    for candidate in found {
        let value = candidate.get_value().to_string_lossy();
        if value.contains(char::is_control) {
            continue;
        }
        if value.ends_with('/') {
            directive |= NO_SPACE;
        }
        let value = value.strip_prefix(flag).unwrap_or(&value);
        match candidate
            .get_help()
            .map(ToString::to_string)
            .as_deref()
            .and_then(|help| help.lines().next())
        {
            Some(help) => writeln!(out, "{value}\t{help}")?,
            None => writeln!(out, "{value}")?,
        }
    }
    writeln!(out, ":{directive}")?;
    out.flush()
}
