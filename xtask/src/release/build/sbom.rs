//! Lists what a platform's release holds, as a CycloneDX 1.6 bill of materials.
//!
//! A scanner of the image would find nothing: it has no package database, and one static binary.

use anyhow::{Context, Result};
use serde_json::{Value, json};
use xshell::Shell;

use super::system_package::SystemPackage;
use crate::dist::platform::Platform;
use crate::dist::{self, Contents, VERSION};
use crate::release::sha256;
use crate::toolchain;

pub(super) fn describe(
    sh: &Shell,
    contents: &Contents,
    packages: &[SystemPackage],
) -> Result<Value> {
    let mut components = Vec::from_iter(dist::linked_crates(sh)?.iter().map(of_crate));
    components.extend([standard_library(sh)?, preact(sh)?]);
    components.extend(packages.iter().map(of_system_package));
    if let Some(async_profiler) = contents.async_profiler {
        let path = "github/async-profiler/async-profiler";
        let tag = async_profiler.version.map(|version| format!("v{version}"));
        components.push(library(path, tag.as_deref(), "", Some("Apache-2.0")));
    }
    let stem = Platform::HOST.stem();
    let references = Vec::from_iter(components.iter().map(|component| &component["bom-ref"]));
    Ok(json!({
        "bomFormat": "CycloneDX",
        "specVersion": "1.6",
        "version": 1,
        "metadata": {
            "component": {
                "type": "application",
                "bom-ref": stem,
                "name": "pilotlight",
                "version": VERSION,
                "description": format!("Pilotlight for {}", Platform::HOST),
                "licenses": [{"expression": env!("CARGO_PKG_LICENSE")}],
                "hashes": [{"alg": "SHA-256", "content": sha256(sh, contents.binary)?}],
            },
        },
        "components": components,
        "dependencies": [{"ref": stem, "dependsOn": references}],
    }))
}

/// `path` and `qualifiers` are the parts of a package URL before and after the version.
fn library(path: &str, version: Option<&str>, qualifiers: &str, licence: Option<&str>) -> Value {
    let escaped = version.map(|version| format!("@{}", version.replace('+', "%2B")));
    let url = format!("pkg:{path}{}{qualifiers}", escaped.unwrap_or_default());
    let name = path.rsplit('/').next();
    let mut component = json!({"type": "library", "bom-ref": url, "name": name, "purl": url});
    if let Some(version) = version {
        component["version"] = version.into();
    }
    if let Some(licence) = licence {
        component["licenses"] = json!([{"expression": licence}]);
    }
    component
}

fn of_crate(package: &Value) -> Value {
    let path = format!("cargo/{}", package["name"].as_str().unwrap_or_default());
    // Older crates write a choice as `MIT/Apache-2.0`, which is no SPDX expression.
    let licence = package["license"]
        .as_str()
        .map(|licence| Vec::from_iter(licence.split('/').map(str::trim)).join(" OR "));
    library(&path, package["version"].as_str(), "", licence.as_deref())
}

fn of_system_package(package: &SystemPackage) -> Value {
    let SystemPackage { distribution, name, version, source } = package;
    library(
        &format!("deb/{distribution}/{name}"),
        Some(version),
        &format!("?upstream={source}"),
        None,
    )
}

fn standard_library(sh: &Shell) -> Result<Value> {
    let version = toolchain::version(sh)?;
    Ok(library("github/rust-lang/rust", Some(&version), "", Some("MIT OR Apache-2.0")))
}

/// The web page's one library.
fn preact(sh: &Shell) -> Result<Value> {
    let lock: Value = serde_json::from_str(&sh.read_file("collector/ui/package-lock.json")?)?;
    let locked = &lock["packages"]["node_modules/preact"];
    let version = locked["version"].as_str().context("the web page's lock file has no Preact")?;
    Ok(library("npm/preact", Some(version), "", locked["license"].as_str()))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Cargo's spellings of versions and licences become those of package URLs and SPDX.
    #[test]
    fn crate_is_spelled_for_scanners() {
        let package = json!({"name": "z-sys", "version": "2.1+z.1", "license": "MIT / Apache-2.0"});
        let component = of_crate(&package);
        assert_eq!(component["purl"], "pkg:cargo/z-sys@2.1%2Bz.1");
        assert_eq!(component["version"], "2.1+z.1");
        assert_eq!(component["licenses"], json!([{"expression": "MIT OR Apache-2.0"}]));
    }
}
