//! Whose code a frame is, judged by its language, its file and its name.

use pilotlight_profile::{Frame, FrameKind, GARBAGE_COLLECTION, UNKNOWN};

use super::known::{self, Prefixes};

/// Whose code a frame is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Owner<'a> {
    /// No code: the process, `[truncated]`, or memory that has no stack.
    Marker,
    Kernel,
    /// An interpreter or a virtual machine, Go's runtime, or code of which nothing is known.
    Runtime,
    /// The C library, the dynamic linker, an allocator, or the C under a standard library.
    Libc,
    /// What comes with a language. Only Go's has the name of its package.
    Standard(&'a str),
    /// A well-known library, or one of a Go program, by name.
    Library(&'a str),
    /// Any other installed package or shared library. An application can be installed as one too.
    Package(&'a str),
    Application,
}

/// A frame's language, which decides how its name and its file are read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Language {
    /// C, C++ or Rust.
    Native,
    Go,
    Python,
    Java,
    JavaScript,
    Php,
    Ruby,
    Dotnet,
}

impl Language {
    /// A file such as pprof's does not say, so there it is told from the frame's file or name.
    pub fn of(frame: &Frame<'_>) -> Self {
        match frame.kind {
            FrameKind::Go => Self::Go,
            FrameKind::Python => Self::Python,
            FrameKind::Jvm => Self::Java,
            FrameKind::Js => Self::JavaScript,
            FrameKind::Php => Self::Php,
            FrameKind::Ruby => Self::Ruby,
            FrameKind::Dotnet => Self::Dotnet,
            FrameKind::Unknown => Self::guess(frame),
            _ => Self::Native,
        }
    }

    fn guess(&Frame { function, file, .. }: &Frame<'_>) -> Self {
        match file.rsplit_once('.').map_or("", |(_, extension)| extension) {
            "go" => Self::Go,
            "py" => Self::Python,
            "js" | "mjs" | "cjs" | "ts" => Self::JavaScript,
            "php" => Self::Php,
            "rb" => Self::Ruby,
            "java" | "kt" | "scala" => Self::Java,
            _ if file.starts_with("<frozen ") => Self::Python,
            _ if file.starts_with("node:") => Self::JavaScript,
            // The last frame of an allocation may be the class of what was allocated.
            _ if function.ends_with("[]") || known_java(function).is_some() => Self::Java,
            _ if known::DOTNET_STANDARD.matches(function) => Self::Dotnet,
            _ if is_standard_go(function) || known::GO_LIBRARIES.matches(function) => Self::Go,
            _ => Self::Native,
        }
    }

    /// Whether its code is run by native code that is not the application's.
    pub fn is_hosted(self) -> bool {
        !matches!(self, Self::Native | Self::Go)
    }
}

impl<'a> Owner<'a> {
    /// Judges one frame. `holds_packages` says whether a directory has installed Python packages,
    /// and is asked where the path has no `site-packages` or `dist-packages`.
    pub fn of(frame: &Frame<'a>, holds_packages: impl Fn(&str) -> bool) -> Self {
        let name = frame.name();
        match frame.kind {
            FrameKind::Kernel => return Self::Kernel,
            FrameKind::Process | FrameKind::Elsewhere => return Self::Marker,
            _ if name == UNKNOWN => return Self::Runtime,
            FrameKind::Unknown if name.starts_with('[') && !name.contains("+0x") => {
                return Self::Marker;
            }
            _ => {}
        }
        match Language::of(frame) {
            Language::Native => native(frame),
            Language::Go => go(frame),
            Language::Python => python(frame.file, holds_packages),
            Language::Java => java(name),
            Language::JavaScript => javascript(frame.file),
            Language::Php => php(frame.file),
            Language::Ruby => ruby(frame),
            Language::Dotnet => dotnet(name),
        }
    }
}

/// Whether all that a frame calls is the C library, even in a static binary.
pub fn is_call_of_libc(frame: &Frame<'_>) -> bool {
    matches!(frame.kind, FrameKind::Native | FrameKind::Unknown)
        && (known::LIBC_CALLS.contains(frame.function) || frame.function.starts_with("operator "))
        && !frame.function.contains("::")
}

fn native<'a>(frame: &Frame<'a>) -> Owner<'a> {
    let &Frame { function, file, .. } = frame;
    let module = frame.module.rsplit('/').next().unwrap_or_default();
    if known::LIBC_FILES.matches(module) {
        return Owner::Libc;
    }
    // What a runtime generates is in no file.
    let is_stub = frame.kind == FrameKind::Native && module.is_empty() && is_hotspot_stub(function);
    if is_stub
        || ["node", "java", "python", "php", "ruby", "dotnet"].contains(&module)
        || known::RUNTIME_FILES.matches(module)
    {
        return Owner::Runtime;
    }
    let path = qualified_name(function);
    if known::RUNTIME_FUNCTIONS.matches(path) {
        return Owner::Runtime;
    }
    if frame.module.contains("/lib-dynload/") || module == "libjava.so" {
        return Owner::Libc;
    }
    if let Some((name, _)) = module.split_once(".cpython-") {
        return Owner::Library(name.trim_start_matches('_'));
    }
    if module.ends_with(".so") || module.contains(".so.") || module.ends_with(".node") {
        return Owner::Package(module.split('.').next().unwrap_or(module));
    }
    if is_call_of_libc(frame) || known::LIBC_FUNCTIONS.matches(path) || function.ends_with("@plt") {
        return Owner::Libc;
    }
    let namespace = path.split_once("::").map_or("", |(first, _)| first);
    if known::STANDARD_NAMESPACES.contains(namespace)
        || file.starts_with("/rustc/")
        || file.contains("/include/c++/")
    {
        Owner::Standard("")
    } else if known::LIBRARY_NAMESPACES.contains(namespace) {
        Owner::Library(namespace)
    } else if let Some(name) = downloaded_crate(file) {
        Owner::Package(name)
    } else if file.starts_with("/usr/include/") {
        Owner::Standard("")
    } else {
        Owner::Application
    }
}

/// Code that another JIT names in a perf map is the application's.
fn is_hotspot_stub(name: &str) -> bool {
    let ends = ["_Java", "stub", "adapters", "_slow", "Blob", "Buffer", "Interpreter"];
    ends.iter().any(|end| name.ends_with(end))
}

/// The part of a demangled name that says whose it is. Rust's `<T as Trait>::f` is T's, unless that
/// is a primitive or a parameter, and a C++ template's name comes after its return type.
fn qualified_name(function: &str) -> &str {
    let inner = function.trim_start_matches(['<', '&', '*']).trim_start_matches("mut ");
    let head = inner.split(['<', '(']).next().unwrap_or_default();
    match head.split_once(" as ") {
        Some((own_type, _)) if own_type.contains("::") => own_type,
        _ => head.rsplit(' ').next().unwrap_or_default(),
    }
}

/// Cargo keeps each in `registry/src/INDEX/NAME-VERSION/`.
fn downloaded_crate(file: &str) -> Option<&str> {
    let directory = file.split_once("/registry/src/")?.1.split('/').nth(1)?;
    Some(directory.rsplit_once('-').map_or(directory, |(name, _)| name))
}

fn go<'a>(&Frame { function, file, module, .. }: &Frame<'a>) -> Owner<'a> {
    let package = go_package(function);
    // Assembly and what the compiler generates have no package.
    if package == function || package.starts_with("type:") || package.starts_with("go:") {
        return Owner::Runtime;
    }
    if is_standard_go(function) {
        let is_runtime = package.starts_with("runtime") || package.starts_with("internal/");
        return if is_runtime { Owner::Runtime } else { Owner::Standard(package) };
    }
    let has_owner =
        ["github.com/", "gitlab.com/", "golang.org/x/"].iter().any(|it| package.starts_with(it));
    let end = package
        .match_indices('/')
        .nth(1 + usize::from(has_owner))
        .map_or(package.len(), |(slash, _)| slash);
    let repository = &package[..end];
    let is_dependency =
        file.contains("@v") || file.contains("/vendor/") || known::GO_LIBRARIES.matches(function);
    // `go install` builds the main module as it does a dependency, and names the binary after it.
    let is_main = package == "main" || repository.rsplit('/').next() == Some(module);
    if is_dependency && !is_main { Owner::Library(repository) } else { Owner::Application }
}

/// Up to the first dot after the last slash. Type arguments may hold either.
fn go_package(function: &str) -> &str {
    let head = &function[..function.find(['[', '(']).unwrap_or(function.len())];
    let last = head.rfind('/').map_or(0, |slash| slash + 1);
    head[last..].find('.').map_or(function, |dot| &function[..last + dot])
}

fn is_standard_go(function: &str) -> bool {
    let package = go_package(function);
    package != function && known::GO_STANDARD.contains(package.split('/').next().unwrap_or(package))
}

fn java(name: &str) -> Owner<'static> {
    // HotSpot's stubs have no class.
    if !name.contains('.') || name.ends_with("[]") {
        return Owner::Runtime;
    }
    // These only hand a call on.
    let is_generated = ["$$Lambda", "CGLIB$$", "$Proxy"].iter().any(|mark| name.contains(mark));
    known_java(name).unwrap_or(if is_generated { Owner::Runtime } else { Owner::Application })
}

fn known_java(name: &str) -> Option<Owner<'static>> {
    // async-profiler writes packages with slashes.
    let name = name.replace('/', ".");
    if known::JAVA_STANDARD.matches(&name) {
        return Some(Owner::Standard(""));
    }
    known_namespace(&name, &known::JAVA_LIBRARIES, &known::JAVA_PACKAGES)
}

/// The owner of a Java or .NET method, if its name starts with a namespace in either list.
fn known_namespace(
    name: &str,
    libraries: &Prefixes,
    packages: &Prefixes,
) -> Option<Owner<'static>> {
    let without_dot = |namespace: &'static str| namespace.trim_end_matches('.');
    let library = libraries.find(name).map(without_dot).map(Owner::Library);
    library.or_else(|| packages.find(name).map(without_dot).map(Owner::Package))
}

/// Whether a file is a script that pip or RubyGems wrote to start a package, such as
/// `/usr/local/bin/gunicorn` or `/usr/local/bundle/bin/puma`.
fn is_launcher(file: &str) -> bool {
    file.rsplit_once("/bin/").is_some_and(|(_, name)| !name.contains(['.', '/']))
}

fn python(file: &str, holds_packages: impl Fn(&str) -> bool) -> Owner<'_> {
    if let Some((_, installed)) = file.rsplit_once("-packages/") {
        let name = installed.split(['/', '.']).next().unwrap_or(installed);
        let is_known = known::PYTHON_LIBRARIES.contains(name)
            || known::PYTHON_INSTALLED_LIBRARIES.contains(name);
        return if is_known { Owner::Library(name) } else { Owner::Package(name) };
    }
    // Such as `<frozen os>`, or `<attrs generated init>`.
    if file.starts_with('<') && file.contains(' ')
        || file.contains("/lib/python")
        || file.contains("/lib64/python")
    {
        return Owner::Standard("");
    }
    if is_launcher(file) {
        return Owner::Runtime;
    }
    let is_library = |&(parent, name): &(&str, &str)| {
        known::PYTHON_LIBRARIES.contains(name)
            || known::PYTHON_INSTALLED_LIBRARIES.contains(name) && holds_packages(parent)
    };
    directories(file).find(is_library).map_or(Owner::Application, |(_, name)| Owner::Library(name))
}

/// The directory in which a well-known package is installed, if this is one of its files.
pub(super) fn packages_directory(file: &str) -> Option<&str> {
    let mut all = directories(file);
    all.find(|(_, name)| known::PYTHON_LIBRARIES.contains(name)).map(|(parent, _)| parent)
}

/// Each directory on a file's path: the path of its parent, and its name.
fn directories(file: &str) -> impl Iterator<Item = (&str, &str)> {
    file.match_indices('/')
        .map(|(end, _)| file[..end].rsplit_once('/').unwrap_or(("", &file[..end])))
}

fn javascript(file: &str) -> Owner<'_> {
    // V8's built-in functions have no file.
    if file.is_empty() || file.starts_with("node:") {
        return Owner::Standard("");
    }
    let Some((_, installed)) = file.rsplit_once("node_modules/") else {
        return Owner::Application;
    };
    let name = installed.split('/').next().unwrap_or(installed);
    if known::NODE_LIBRARIES.contains(name) { Owner::Library(name) } else { Owner::Package(name) }
}

/// Composer installs each package in `vendor/VENDOR/NAME`.
fn php(file: &str) -> Owner<'_> {
    match file.rsplit_once("/vendor/") {
        // A function in C has no file.
        None if file.is_empty() => Owner::Standard(""),
        None => Owner::Application,
        Some((_, installed)) => Owner::Library(installed.split('/').next().unwrap_or(installed)),
    }
}

/// A gem is installed in `gems/NAME-VERSION`.
fn ruby<'a>(&Frame { function, file, .. }: &Frame<'a>) -> Owner<'a> {
    if let Some((_, installed)) = file.rsplit_once("/gems/") {
        let directory = installed.split('/').next().unwrap_or(installed);
        let version = directory
            .match_indices('-')
            .find(|(at, _)| directory[at + 1..].starts_with(|c: char| c.is_ascii_digit()));
        // Without a version, it is a directory of the application's own that has that name.
        if let Some((end, _)) = version {
            return Owner::Library(&directory[..end]);
        }
    }
    if function == GARBAGE_COLLECTION || is_launcher(file) && function.starts_with('<') {
        Owner::Runtime
    } else if file.is_empty() || file.starts_with("<internal:") || file.contains("/lib/ruby/") {
        Owner::Standard("")
    } else {
        Owner::Application
    }
}

fn dotnet(name: &str) -> Owner<'static> {
    // Neither a stub nor a method that was made at run time has a type.
    if !name.contains('.') {
        return Owner::Runtime;
    }
    if known::DOTNET_STANDARD.matches(name) {
        return Owner::Standard("");
    }
    known_namespace(name, &known::DOTNET_LIBRARIES, &known::DOTNET_PACKAGES)
        .unwrap_or(Owner::Application)
}
