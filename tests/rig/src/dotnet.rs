//! .NET's runtimes and its C# compiler, installed in the cache on demand, and workloads built with them.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use crate::{cache, conda, output_of, workloads};

/// The releases that tests use. The newest comes with the compiler.
pub const RELEASES: [u32; 5] = [6, 7, 8, 9, SDK];
pub const SDK: u32 = 10;

/// Without it, the runtime needs ICU's libraries.
const OPTIONS: &str = r#""configProperties": {"System.Globalization.Invariant": true}"#;

/// The directory that holds `dotnet`, with the runtime of a release.
pub fn root(release: u32) -> Result<PathBuf> {
    let part = if release == SDK { "sdk" } else { "runtime" };
    Ok(conda::prefix(&format!("dotnet-{part}={release}"))?.join("lib/dotnet"))
}

fn framework(release: u32) -> Result<PathBuf> {
    cache::only_child(&root(release)?.join("shared/Microsoft.NETCore.App"))
}

/// The C# compiler's assembly, which the newest runtime runs.
pub fn compiler() -> Result<PathBuf> {
    Ok(cache::only_child(&root(SDK)?.join("sdk"))?.join("Roslyn/bincore/csc.dll"))
}

/// The assemblies of a release's standard library.
pub fn libraries(release: u32) -> Result<Vec<PathBuf>> {
    let files = fs::read_dir(framework(release)?)?.flatten().map(|entry| entry.path());
    Ok(files.filter(|path| path.extension().is_some_and(|it| it == "dll")).collect())
}

fn dotnet() -> Result<Command> {
    let mut command = Command::new(root(SDK)?.join("dotnet"));
    command.env("DOTNET_SYSTEM_GLOBALIZATION_INVARIANT", "1");
    Ok(command)
}

/// Compiles `tests/workloads/NAME.cs`, for any release.
pub fn assembly(name: &str) -> Result<PathBuf> {
    compile(name, RELEASES[0], None)
}

fn compile(name: &str, release: u32, library: Option<&Path>) -> Result<PathBuf> {
    let source = workloads::sources().join(format!("{name}.cs"));
    let fill = |directory: &Path| {
        let mut csc = dotnet()?;
        csc.arg(compiler()?)
            .args(["-nologo", "-optimize", "-unsafe"])
            .arg(&source)
            .current_dir(directory);
        let mut references = libraries(release)?;
        if let Some(library) = library {
            fs::copy(library, directory.join(library.file_name().unwrap_or_default()))?;
            references.push(library.to_owned());
        }
        csc.args(references.iter().map(|path| format!("-reference:{}", path.display())));
        output_of(csc.arg(format!("-out:{name}.dll")))?;
        let needs = r#""rollForward": "LatestMajor",
            "framework": {"name": "Microsoft.NETCore.App", "version": "6.0.0"}"#;
        write_settings(directory, name, needs)
    };
    let entry = format!("workloads/{name}-dll");
    let directory = cache::workload_entry(&entry, &fs::read_to_string(&source)?, fill)?;
    Ok(directory.join(format!("{name}.dll")))
}

fn write_settings(directory: &Path, name: &str, needs: &str) -> Result<()> {
    let settings = format!(r#"{{"runtimeOptions": {{{needs}, {OPTIONS}}}}}"#);
    Ok(fs::write(directory.join(format!("{name}.runtimeconfig.json")), settings)?)
}

/// A workload and the newest runtime in one executable file, as `dotnet publish` makes it.
pub fn single_file(name: &str, directory: &Path) -> Result<PathBuf> {
    let sdk = cache::only_child(&root(SDK)?.join("sdk"))?;
    let bundler = compile("Bundle", SDK, Some(&sdk.join("Microsoft.NET.HostModel.dll")))?;
    let packs = fs::read_dir(root(SDK)?.join("packs"))?.flatten().map(|entry| entry.path());
    let mut packs = packs.filter(|path| path.to_string_lossy().contains(".App.Host."));
    let pack = cache::only_child(&packs.next().context("the SDK has no hosts")?)?;
    let host = cache::only_child(&pack.join("runtimes"))?.join("native/singlefilehost");

    let parts = tempfile::tempdir()?;
    let has = r#""includedFrameworks": [{"name": "Microsoft.NETCore.App", "version": "10.0.0"}]"#;
    write_settings(parts.path(), name, has)?;
    let mut bundle = dotnet()?;
    bundle.arg(bundler).arg(name).arg(host).arg(directory).current_dir(&parts);
    bundle.arg(format!("{name}.runtimeconfig.json")).arg(assembly(name)?).args(libraries(SDK)?);
    output_of(&mut bundle)?;
    Ok(directory.join(name))
}
