//! The source of a program that was recorded on this machine.
//!
//! A script's file is its source if it has not changed since the process began, and a Go program
//! names its commit. No time on the disk tells what any other executable was built from: it may be a copy.

use std::ffi::OsString;
use std::fs::{self, File};
use std::os::unix::fs::MetadataExt as _;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use anyhow::Result;
use pilotlight_agent::discovery::go_revision;
use pilotlight_profile::origin::REVISION;
use pilotlight_profile::{FrameKind, Labels, Profile};
use pilotlight_report::FunctionReport;
use pilotlight_report::analysis::FunctionDetail;
use pilotlight_report::source::{self, Files, Version};

use super::checkout::WorkingTree;
use super::{FunctionRequest, Source, WORKING_TREE, write};
use crate::output::Output;

/// When a program began, and the executables that it is known to run.
#[derive(Debug)]
pub(crate) struct LocalProgram {
    started: SystemTime,
    /// Each by its file's name, which is its frames' module.
    executables: Vec<(OsString, File)>,
}

impl LocalProgram {
    /// One that is about to be run. Any of its words may be the executable, as after `env`.
    pub(crate) fn of_command(words: &[OsString]) -> Self {
        let search_path = std::env::var_os("PATH").unwrap_or_default();
        let executable = |word: &OsString| {
            let is_bare = !word.as_encoded_bytes().contains(&b'/');
            let on_path = std::env::split_paths(&search_path).filter(|_| is_bare);
            let mut places = on_path.chain([PathBuf::new()]).map(|directory| directory.join(word));
            let file = places.find_map(|place| place.canonicalize().ok())?;
            // Opening a pipe would wait for its writer.
            let name = file.file_name().filter(|_| file.is_file())?;
            Some((name.to_owned(), File::open(&file).ok()?))
        };
        Self {
            started: SystemTime::now(),
            executables: words.iter().filter_map(executable).collect(),
        }
    }

    /// `None` for a process in a container, whose paths are not this machine's.
    pub(crate) fn of_process(pid: u32) -> Option<Self> {
        let process = PathBuf::from(format!("/proc/{pid}"));
        let identity = |path: &Path| fs::metadata(path).ok().map(|root| (root.dev(), root.ino()));
        identity(&process.join("root")).filter(|&root| Some(root) == identity("/".as_ref()))?;
        // The 22nd field is the start, in ticks since boot. The second, a name, may hold spaces.
        let stat = fs::read_to_string(process.join("stat")).ok()?;
        let ticks: f64 = stat.rsplit_once(") ")?.1.split(' ').nth(19)?.parse().ok()?;
        let uptime: f64 =
            fs::read_to_string("/proc/uptime").ok()?.split(' ').next()?.parse().ok()?;
        let age = (uptime - ticks / rustix::param::clock_ticks_per_second() as f64).max(0.0);
        let started = SystemTime::now().checked_sub(Duration::try_from_secs_f64(age).ok()?)?;
        let link = process.join("exe");
        let name = fs::read_link(&link).ok()?.file_name()?.to_owned();
        Some(Self { started, executables: vec![(name, File::open(&link).ok()?)] })
    }

    /// That of the Go program which the function is in.
    fn version(&self, function: &FunctionDetail) -> Option<Version> {
        let is_its_own = |(name, _): &&(OsString, File)| *name == *function.module;
        let (_, file) = self.executables.iter().find(is_its_own)?;
        Version::all([(Labels::from([(REVISION.into(), go_revision(file)?)]), 1)]).pop()
    }
}

/// When a file was last written or moved. Unlike its time of modification, no program can set this.
fn changed(path: &Path) -> Option<SystemTime> {
    let metadata = fs::metadata(path).ok()?;
    let since_epoch =
        Duration::new(metadata.ctime().try_into().ok()?, metadata.ctime_nsec().try_into().ok()?);
    SystemTime::UNIX_EPOCH.checked_add(since_epoch)
}

/// A working tree that refuses the files which have changed since some time.
struct Unchanged {
    tree: WorkingTree,
    since: SystemTime,
}

impl Files for Unchanged {
    fn paths(&self) -> impl Iterator<Item = &str> {
        self.tree.paths()
    }

    fn read(&self, path: &str) -> Result<Vec<u8>, String> {
        let contents = self.tree.read(path)?;
        match changed(&self.tree.top.join(path)).is_some_and(|time| time <= self.since) {
            true => Ok(contents),
            false => Err(format!(
                "{path} has changed since the program was started (start it again, or pass its \
                 commit as --revision)"
            )),
        }
    }
}

impl FunctionRequest {
    /// For a profile of a program on this machine.
    pub(crate) fn write_local(
        &self,
        profile: &Profile,
        program: &LocalProgram,
        output: &Output,
    ) -> Result<()> {
        if self.revision.is_some() {
            return self.write(profile, Vec::new(), output);
        }
        let report = FunctionReport::new(profile, &self.filter, &self.name, Vec::new())?;
        let function = &report.function;
        if let Some(version) = program.version(function) {
            return self.write(profile, vec![version], output);
        }
        let source = self.of_unchanged_files(function, program);
        let source =
            source.unwrap_or_else(|why| (source::no_excerpts(function, &why), String::new()));
        write(&report, &source, output)
    }

    fn of_unchanged_files(
        &self,
        function: &FunctionDetail,
        program: &LocalProgram,
    ) -> Result<Source, String> {
        if !matches!(
            function.kind,
            FrameKind::Python | FrameKind::Js | FrameKind::Php | FrameKind::Ruby
        ) {
            return Err(format!(
                "it is not known what this code was built from (pass its commit as --revision, or \
                 --revision {WORKING_TREE} for the files as they are now)"
            ));
        }
        let mut tree = WorkingTree::list(&self.directory)?;
        // A whole path that exists here is the very file, and no other will do.
        let whole = function.lines.iter().map(|line| Path::new(&line.file));
        let whole =
            whole.filter(|path| path.is_absolute()).filter_map(|path| path.canonicalize().ok());
        let whole = Vec::from_iter(whole);
        let top = tree.top.canonicalize().unwrap_or_default();
        tree.paths.retain(|path| {
            let name = Path::new(path).file_name();
            let mut namesakes = whole.iter().filter(|file| file.file_name() == name).peekable();
            namesakes.peek().is_none() || namesakes.any(|file| *file == top.join(path))
        });
        let mut excerpts = source::excerpts(function, &Unchanged { tree, since: program.started });
        for excerpt in excerpts.iter_mut().filter(|_| source::has_own_lines(function)) {
            let file = Path::new(&excerpt.file).canonicalize();
            if excerpt.path.is_none() && file.is_ok_and(|file| !file.starts_with(&top)) {
                let (file, top) = (&excerpt.file, top.display());
                excerpt.problem =
                    Some(format!("{file} is outside {top} (pass its directory as --source)"));
            }
        }
        Ok((excerpts, "as it is now".into()))
    }
}
