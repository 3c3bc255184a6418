//! `pilotlight record`.

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Result, bail};
use pilotlight_agent::record::{Debuginfod, Measure, Recorded, Recording, Sampled, Subject};
use pilotlight_agent::{Agent, discovery};
use pilotlight_profile::Profile;
use pilotlight_profile::text::{percent, printable};
use pilotlight_profile::waits::leave_out_idle;
use pilotlight_report::analysis::FunctionError;
use pilotlight_report::source::Version;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use crate::flags::agent::{NodeFlags, SamplingFlags};
use crate::flags::values::{budget, positive_duration};
use crate::function::{FunctionFlags, LocalProgram};
use crate::output::{OutputFlags, note};
use crate::recorded_command::RecordedCommand;
use crate::runtime;

const DEFAULT_DURATION: Duration = Duration::from_secs(30);
const EXIT_POLL: Duration = Duration::from_millis(100);

#[derive(Debug, clap::Args)]
#[command(group = clap::ArgGroup::new("subject").required(true))]
pub(crate) struct Args {
    /// Record this process and its descendants
    #[arg(short, long, env = "PILOTLIGHT_PID", group = "subject", value_parser = clap::value_parser!(u32).range(1..1 << 31))]
    pid: Option<u32>,
    /// Record this container: its name, POD, POD/NAME, NAMESPACE/POD/NAME or the start of its ID
    #[arg(short, long, env = "PILOTLIGHT_CONTAINER", group = "subject", value_name = "NAME")]
    container: Option<String>,
    /// Run and record this command and its children, and exit with its code
    #[arg(last = true, group = "subject")]
    command: Vec<OsString>,
    /// How long to record; a command is then sent SIGTERM [default: 30s, or all of a command]
    #[arg(short, long, env = "PILOTLIGHT_DURATION", value_parser = positive_duration)]
    duration: Option<Duration>,
    /// What to sample
    #[arg(short, long, env = "PILOTLIGHT_EVENT", default_value = "cpu", ignore_case = true)]
    event: Event,
    /// What the probes for leaks may cost a process, as a share of its CPU time
    #[arg(long, env = "PILOTLIGHT_BUDGET", value_name = "PERCENT", default_value = "10%", value_parser = budget)]
    budget: u32,
    /// Keep the waits of threads that had no work in offcpu
    #[arg(long, env = "PILOTLIGHT_IDLE", value_parser = clap::builder::BoolishValueParser::new())]
    idle: bool,
    /// The number of rows of top [default: 20 on a terminal, else all]
    #[arg(long, env = "PILOTLIGHT_LIMIT", value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    limit: Option<u32>,
    #[command(flatten)]
    sampling: SamplingFlags,
    #[command(flatten)]
    function: FunctionFlags,
    #[command(flatten)]
    output: OutputFlags,
    #[command(flatten)]
    node: NodeFlags,
}

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
enum Event {
    /// Where threads run
    Cpu,
    /// Where they wait, and for how long
    Offcpu,
    /// Both
    Wall,
    /// Memory in use at its peak, by the stack that first touched it
    Resident,
    /// Memory that is allocated meanwhile and still held at the end
    Leaks,
}

pub(crate) fn run(args: Args) -> Result<ExitCode> {
    let Args {
        pid,
        container,
        command,
        duration,
        event,
        budget,
        idle,
        limit,
        sampling,
        function,
        output,
        node,
    } = args;
    let node = node.config();
    let what = match event {
        Event::Cpu => Measure::Time(Sampled::Cpu),
        Event::Offcpu => Measure::Time(Sampled::OffCpu),
        Event::Wall => Measure::Time(Sampled::Wall),
        Event::Resident => Measure::Resident(node.cgroup_root.clone()),
        Event::Leaks => Measure::Leaks { budget_percent: budget },
    };
    let (function, output) = function.check(output, limit)?;
    let local_program = match (pid, &container) {
        (Some(pid), _) => LocalProgram::of_process(pid),
        (_, Some(_)) => None,
        (None, None) => Some(LocalProgram::of_command(&command)),
    };
    let mut versions = Vec::new();
    Agent::check_privileges()?;
    let (Recorded { mut profile, notes }, code) = runtime::on_this_thread(async {
        let shutdown = runtime::shutdown_token()?;
        let subject = match (pid, container) {
            (Some(pid), _) => process(pid)?,
            (_, Some(name)) => Subject::container(&name, &discovery::snapshot(&node).await?)?,
            (None, None) => {
                let command = RecordedCommand::prepare(&command, output.to.path.is_none())?;
                return record_command(command, duration, what, &sampling, &shutdown).await;
            }
        };
        versions = Version::all([(subject.labels().clone(), 1)]);
        let duration = duration.unwrap_or(DEFAULT_DURATION);
        let recording = start(&subject, what, &sampling).await?;
        note(&format!("recording for {duration:?}; Ctrl-C ends it early"));
        let exited = async {
            while !subject.has_exited() {
                sleep(EXIT_POLL).await;
            }
            note("it has exited");
        };
        let end = tokio::time::timeout(duration, shutdown.run_until_cancelled(exited));
        Ok((recording.until(end).await?.0, 0))
    })?;
    // A command that could not be run leaves nothing to write over an earlier profile.
    if profile.total() > 0 || !matches!(code, 126 | 127) {
        notes.iter().for_each(|text| note(text));
        if notes.is_empty() {
            summarize(&profile, output.is_table_on_terminal());
        }
        if !idle {
            profile = without_idle(profile);
        }
        let written = match (function, local_program) {
            (Some(function), Some(program)) => function.write_local(&profile, &program, &output),
            (Some(function), None) => function.write(&profile, versions, &output),
            (None, _) => output.write(&profile, &[]),
        };
        // A slip in a name must not cost the recording.
        if written.as_ref().is_err_and(|error| error.is::<FunctionError>()) {
            output.write(&profile, &[])?;
        }
        written?;
    }
    Ok(code.into())
}

fn without_idle(profile: Profile) -> Profile {
    let profile_type = profile.profile_type().clone();
    if profile_type != Sampled::OffCpu.profile_type() {
        return profile;
    }
    let mut block = profile.into_block();
    let seconds = leave_out_idle(&mut block) as f64 / 1e9;
    if seconds > 0.0 {
        note(&format!(
            "threads that had no work waited {seconds:.1} s, which is left out (--idle keeps it)"
        ));
    }
    Profile::from_blocks(profile_type, [&block])
}

fn process(pid: u32) -> Result<Subject> {
    let subject = Subject::process(pid);
    if subject.has_exited() {
        bail!(
            "there is no process {pid} (pass its ID as `ps` shows it here, outside its container)"
        );
    }
    Ok(subject)
}

async fn record_command(
    mut command: RecordedCommand,
    duration: Option<Duration>,
    what: Measure,
    sampling: &SamplingFlags,
    shutdown: &CancellationToken,
) -> Result<(Recorded, u8)> {
    // What a program frees on its way out was still held at the end.
    let ends_first = matches!(what, Measure::Leaks { .. });
    let recording = start(&Subject::descendants(command.pid()), what, sampling).await?;
    let end = async {
        let is_timed = tokio::select! {
            code = command.run() => return Ok(code),
            () = shutdown.cancelled() => false,
            () = sleep(duration.unwrap_or(Duration::MAX)) => true,
        };
        if ends_first { Err(is_timed) } else { Ok(terminate(&mut command, is_timed).await) }
    };
    let (recorded, ended) = recording.until(end).await?;
    let code = match ended {
        Ok(code) => code,
        Err(is_timed) => terminate(&mut command, is_timed).await,
    };
    Ok((recorded, code?))
}

/// To end as it was asked to, when the time is up, is no failure.
async fn terminate(command: &mut RecordedCommand, is_timed: bool) -> Result<u8> {
    command.terminate();
    command.run().await.map(|code| if is_timed && code == 128 + 15 { 0 } else { code })
}

async fn start(subject: &Subject, what: Measure, sampling: &SamplingFlags) -> Result<Recording> {
    let home = || std::env::home_dir().unwrap_or_default().join(".cache");
    let cache = std::env::var_os("XDG_CACHE_HOME").map_or_else(home, PathBuf::from);
    let debuginfod =
        Debuginfod::new(&sampling.debuginfod_urls, cache.join("pilotlight/debuginfod"));
    Ok(Recording::start(subject, what, sampling.frequency, debuginfod).await?)
}

/// A table that the user is about to see says itself how complete the profile is.
fn summarize(profile: &Profile, table_follows: bool) {
    let completeness = profile.completeness();
    if profile.profile_type().is_level() {
        return note(match completeness.samples {
            0 => {
                "no stacks: it touched too little new memory, or ended within a quarter of a second"
            }
            _ => {
                "memory is given to the code that first touched it, which for small objects may not be the code that holds it"
            }
        });
    }
    if completeness.samples == 0 {
        return note(
            "no samples: it used too little CPU (record for longer, or raise --frequency)",
        );
    }
    if table_follows {
        return;
    }
    let (whole, named) = (percent(completeness.whole()), percent(completeness.named()));
    note(&format!(
        "{} samples; {whole} of stacks whole, {named} of frames named",
        completeness.samples
    ));
    if let Some(reason) = profile.shares().reason {
        note(&format!("{} ({})", reason.cause, reason.remedy));
        if !reason.files.is_empty() {
            note(&format!("mostly in {}", printable(&reason.files.join(", "))));
        }
    }
}
