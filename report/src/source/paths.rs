//! Finds the file of a repository that a frame's path stands for.
//!
//! A build or an image moves files, so only the end of a path tells: `/app/cart/total.py` is
//! `src/cart/total.py`. The files that share the most components at the end are the candidates.

use pilotlight_profile::FrameKind;

use crate::analysis::FunctionDetail;
use crate::ownership::GO_STANDARD;

/// If more files than this are equally likely, none is read.
const MAX_CANDIDATES: usize = 8;

/// Directories that hold other people's code.
const LIBRARY_DIRECTORIES: [&str; 12] = [
    "/site-packages/",
    "/dist-packages/",
    "/node_modules/",
    "/vendor/",
    "/gems/",
    "/pkg/mod/",
    "/.cargo/",
    "/.rustup/",
    "/rustc/",
    "/lib/python2",
    "/lib/python3",
    "/usr/src/debug/",
];
/// The only places under `/usr` where applications are put.
const APPLICATIONS_IN_USR: [&str; 4] =
    ["/usr/src/", "/usr/app/", "/usr/local/src/", "/usr/local/app/"];
/// A system library's debug information has paths from its own build, such as `./malloc/malloc.c`.
const SYSTEM_MODULES: [&str; 8] =
    ["libc.so", "libm.so", "ld-", "libstdc++", "libgcc", "libpthread", "libpython", "libjvm"];

/// The path of a file that may be the application's own.
#[derive(Debug)]
pub(super) struct Wanted {
    /// Without `.` and `..`.
    pub(super) components: Vec<String>,
    /// A class's path is its package, and all of that must match.
    is_whole: bool,
}

/// The error says why the file cannot be the application's.
pub(super) fn own(function: &FunctionDetail, file: &str) -> Result<Wanted, String> {
    let is_jvm = function.kind == FrameKind::Jvm;
    let path = match file {
        file if is_jvm && !file.contains('/') => file_of_class(&function.name, file),
        file => file.trim_start_matches("file://").replace('\\', "/"),
    };
    let mut components = Vec::new();
    for component in path.split('/') {
        match component {
            "" | "." => {}
            ".." => drop(components.pop()),
            name => components.push(name.to_owned()),
        }
    }
    if components.is_empty() {
        return Err("the profile does not say which file these lines are in".into());
    }
    if is_foreign(function, &path) {
        return Err(format!("{path} belongs to a library or the runtime"));
    }
    Ok(Wanted { components, is_whole: is_jvm })
}

/// Other profilers give a class's file without its package, or none. `a.b.Cart$Item.total` is then
/// taken to be in `a/b/Cart.java`.
fn file_of_class(method: &str, file: &str) -> String {
    let Some((class, _)) = method.rsplit_once('.') else { return String::new() };
    let outermost = class.split('$').next().unwrap_or(class).replace('.', "/");
    match file {
        "" => format!("{outermost}.java"),
        file => format!("{}/{file}", outermost.rsplit_once('/').unwrap_or_default().0),
    }
}

fn is_foreign(function: &FunctionDetail, path: &str) -> bool {
    let starts = |text: &str, starts: &[&str]| starts.iter().any(|start| text.starts_with(start));
    if function.kind == FrameKind::Jvm {
        return starts(path, &["java/", "javax/", "jdk/", "sun/", "com/sun/", "kotlin/", "scala/"]);
    }
    let go_package = function.name.split(['/', '.']).next().unwrap_or_default();
    // With `-trimpath`, only its version tells a dependency of a Go program from its own module.
    let is_go_library = path.ends_with(".go") && path.contains("@v")
        || (function.kind == FrameKind::Go || path.ends_with(".go"))
            && is_in_go_standard(&function.name, go_package);
    let rooted = format!("/{path}");
    is_go_library
        || function.kind == FrameKind::Kernel
        || starts(function.module.rsplit('/').next().unwrap_or_default(), &SYSTEM_MODULES)
        || starts(path, &["node:", "<"])
        || path.starts_with("/usr/") && !starts(path, &APPLICATIONS_IN_USR)
        || LIBRARY_DIRECTORIES.iter().any(|directory| rooted.contains(directory))
}

/// `go/ast.Walk` is, and `go.acme.io/shop.Run` is not.
fn is_in_go_standard(name: &str, first_word: &str) -> bool {
    let before_generics = name.split('[').next().unwrap_or(name);
    let has_host = before_generics.split_once('/').is_some_and(|(first, _)| first.contains('.'));
    !has_host && GO_STANDARD.contains(first_word)
}

/// The paths that end most like the wanted one. There is at least one.
pub(super) fn candidates<'a>(
    wanted: &Wanted,
    paths: impl Iterator<Item = &'a str>,
) -> Result<Vec<&'a str>, String> {
    let mut longest = if wanted.is_whole { wanted.components.len() } else { 1 };
    let mut found = Vec::new();
    for path in paths {
        let pairs = path.rsplit('/').zip(wanted.components.iter().rev());
        let shared = pairs.take_while(|(theirs, ours)| theirs == ours).count();
        if shared > longest {
            longest = shared;
            found.clear();
        }
        if shared == longest {
            found.push(path);
        }
    }
    match found.len() {
        0 => Err(format!("no file there is like {}", wanted.components.join("/"))),
        1..=MAX_CANDIDATES => Ok(found),
        _ => Err(ambiguity(&found)),
    }
}

pub(super) fn ambiguity(candidates: &[&str]) -> String {
    format!(
        "{} files could be this one, such as {} (give the program's files the paths that they \
         have in the repository)",
        candidates.len(),
        candidates[..2.min(candidates.len())].join(" and ")
    )
}
