//! Links to a file at a revision, on its repository's host.

use pilotlight_profile::FrameKind;

use super::{Version, paths};
use crate::analysis::FunctionDetail;

/// Where images and builds usually have the top of a repository.
const USUAL_ROOTS: [&str; 9] = [
    "usr/src/app/",
    "home/node/app/",
    "go/src/app/",
    "opt/app/",
    "app/",
    "src/",
    "build/",
    "workspace/",
    "code/",
];

/// `None` unless the version has a repository and a commit that has all of its files.
pub fn url(version: &Version, path: &str, line: u32) -> Option<String> {
    let repository = version.repository.as_deref()?.trim_end_matches(".git");
    let commit = version.commit()?;
    let escape = |byte: u8| match byte.is_ascii_alphanumeric() || b"-._~/".contains(&byte) {
        true => char::from(byte).to_string(),
        false => format!("%{byte:02X}"),
    };
    let path = String::from_iter(path.bytes().map(escape));
    // GitLab, Gitea and Forgejo pass GitHub's form on to their own.
    Some(match repository.split('/').nth(2)? {
        "bitbucket.org" => format!("{repository}/src/{commit}/{path}#lines-{line}"),
        "dev.azure.com" => format!("{repository}?version=GC{commit}&path=/{path}&line={line}"),
        _ => format!("{repository}/blob/{commit}/{path}#L{line}"),
    })
}

/// The same for a file as a frame names it, when the repository's paths are not known.
pub fn guessed_url(
    version: &Version,
    function: &FunctionDetail,
    file: &str,
    line: u32,
) -> Option<String> {
    let path = paths::own(function, file).ok()?.components.join("/");
    if function.kind == FrameKind::Jvm {
        let language = if path.ends_with(".kt") { "kotlin" } else { path.rsplit('.').next()? };
        return url(version, &format!("src/main/{language}/{path}"), line);
    }
    // Go's `-trimpath` and most CI systems leave the repository's name in the path.
    let name = version.repository.as_deref()?.trim_end_matches(".git").rsplit('/').next()?;
    let rooted = format!("/{path}");
    let after_name = rooted.split_once(&format!("/{name}/")).map(|(_, rest)| rest);
    let after_root = USUAL_ROOTS.iter().find_map(|root| path.strip_prefix(root));
    url(version, after_root.or(after_name).unwrap_or(&path), line)
}
