//! Finds the application's function in a stack that allocated or touched memory. The leaf is
//! seldom it: that is `memset`, `malloc`, the kernel or an interpreter.

use pilotlight_profile::{Frame, FrameKind, TRUNCATED, UNKNOWN};

/// Whatever these call is the allocator, even in a static binary, where no library's name says so.
const ALLOCATOR_ENTRIES: &str = "malloc calloc realloc reallocarray posix_memalign aligned_alloc \
    memalign valloc strdup strndup mmap";
const LIBC_FUNCTIONS: &str = "memset memcpy memmove mempcpy bzero strcpy stpcpy strncpy strcat read \
    pread pread64 readv recv recvfrom recvmsg fread fgets getline getdelim sprintf snprintf vsnprintf \
    vfprintf asprintf clone clone3 start_thread start fork syscall libc_start_main_stage2";
/// How the names of the standard libraries of C, C++ and Rust begin, and those of allocators.
const LIBRARY_PREFIXES: &str = "__ _IO_ _dl_ _start _int_ je_ _rjem_ mi_ _mi_ tc_ tcmalloc:: \
    std:: core:: alloc:: hashbrown::";
/// The same for the files of C libraries, allocators and runtimes.
const RUNTIME_MODULES: &str = "libc.so libc- libc.musl ld-linux ld-musl libm.so libpthread libstdc++ \
    libc++ libgcc libjemalloc libtcmalloc libmimalloc libjvm libjava libjli libpython python libnode \
    [vdso";
const GO_STANDARD_PACKAGES: &str = "archive bufio bytes compress container context crypto database \
    encoding errors fmt hash html image internal io iter log maps math mime net os path reflect regexp \
    runtime slices sort strconv strings sync syscall text time unicode unique vendor";
const JAVA_STANDARD_PACKAGES: &str = "java javax jdk sun kotlin scala";
/// V8 collects garbage on the thread of whichever function happened to allocate next.
const COLLECTORS: [&str; 3] = ["Heap::CollectGarbage", "Scavenger", "MarkCompactCollector"];

/// Whose code a frame is. The later, the better it is to name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Owner {
    /// The kernel, the allocator, a runtime or a compiled language's standard library.
    Platform,
    /// The standard library of Python, Node or Java, which may hold memory for the application.
    ScriptLibrary,
    NativeApplication,
    /// Python, JavaScript or Java, dependencies included.
    ScriptApplication,
}

/// The index of the frame to blame, in a stack from root to leaf. `None` if there is none.
pub(super) fn culprit(frames: &[Frame<'_>]) -> Option<usize> {
    let is_collector = |frame: &Frame<'_>| {
        frame.function.starts_with("v8::")
            && COLLECTORS.iter().any(|name| frame.function.contains(name))
    };
    if frames.iter().any(is_collector) {
        return None;
    }
    let is_allocator = |frame: &Frame<'_>| {
        matches!(frame.kind, FrameKind::Native | FrameKind::Unknown)
            && (listed(ALLOCATOR_ENTRIES).any(|name| name == frame.function)
                || frame.function.starts_with("operator new"))
    };
    let callers = &frames[..frames.iter().position(is_allocator).unwrap_or(frames.len())];
    let (owner, index) = callers.iter().map(owner).zip(0..).max()?;
    (owner != Owner::Platform).then_some(index)
}

/// Whether a stack, from root to leaf, touched its pages as the allocator cut small blocks from them.
/// A large block is first touched by whatever fills it.
pub(super) fn is_of_small_objects(stack: &[String]) -> bool {
    let Some(leaf) = stack.last().map(|name| name.trim_start_matches('_')) else { return false };
    let is_allocator = |name: &String| name == "malloc" || name.starts_with("operator new");
    let is_pool =
        ["Py", "pymalloc", "allocate_from_new_pool"].iter().any(|it| leaf.starts_with(it));
    is_pool || stack.iter().any(is_allocator)
}

fn owner(frame: &Frame<'_>) -> Owner {
    let script =
        |is_library| if is_library { Owner::ScriptLibrary } else { Owner::ScriptApplication };
    let native = |is_platform| if is_platform { Owner::Platform } else { Owner::NativeApplication };
    let name = frame.name();
    // A pushed profile does not say which language a frame is in, and has the allocated class last.
    let is_foreign = frame.kind == FrameKind::Unknown;
    match frame.kind {
        _ if name == UNKNOWN || name == TRUNCATED || name.ends_with("[]") => Owner::Platform,
        FrameKind::Process | FrameKind::Kernel | FrameKind::Elsewhere => Owner::Platform,
        FrameKind::Python => script(is_python_library(frame.file)),
        FrameKind::Js => script(is_node_library(frame.file)),
        // HotSpot's stubs have no class.
        FrameKind::Jvm if !name.contains('.') => Owner::Platform,
        FrameKind::Jvm => script(is_in(JAVA_STANDARD_PACKAGES, name)),
        FrameKind::Go => native(is_go_library(name)),
        _ if is_foreign && frame.file.ends_with(".py") => script(is_python_library(frame.file)),
        _ if is_foreign && frame.file.starts_with("node:") => Owner::ScriptLibrary,
        _ if is_foreign && name.starts_with('[') && frame.module.is_empty() => Owner::Platform,
        _ if is_foreign && (is_go_library(name) || is_in(JAVA_STANDARD_PACKAGES, name)) => {
            Owner::Platform
        }
        FrameKind::Native | FrameKind::Unknown => native(is_native_library(frame)),
    }
}

fn listed(words: &str) -> impl Iterator<Item = &str> {
    words.split_whitespace()
}

/// Whether a qualified name begins with one of these packages.
fn is_in(packages: &str, name: &str) -> bool {
    name.split_once(['.', '/'])
        .is_some_and(|(first, _)| listed(packages).any(|known| known == first))
}

fn is_go_library(name: &str) -> bool {
    // A dot before the first slash is a domain's, as in go.uber.org/zap.
    let has_domain =
        name.split_once('/').is_some_and(|(first, _)| first.contains('.') && !first.contains('['));
    !has_domain && is_in(GO_STANDARD_PACKAGES, name)
}

fn is_python_library(file: &str) -> bool {
    file.starts_with("<frozen ") || (file.contains("/lib/python") && !file.contains("-packages/"))
}

/// V8's built-in functions have no file.
fn is_node_library(file: &str) -> bool {
    file.is_empty() || file.starts_with("node:")
}

fn is_native_library(frame: &Frame<'_>) -> bool {
    let module = frame.module.rsplit('/').next().unwrap_or_default();
    let name = frame.name();
    // Rust's `<T as Trait>::f` belongs to T, unless that is a primitive or a parameter, and a C++
    // template's name comes after its return type.
    let unqualified = name.trim_start_matches(['<', '&']);
    let head = unqualified.split(['<', '(']).next().unwrap_or_default();
    let owner = match head.split_once(" as ") {
        Some((own_type, _)) if own_type.contains("::") => own_type,
        _ => head.rsplit(' ').next().unwrap_or_default(),
    };
    module == "node"
        || module == "java"
        || module.contains(".cpython-") && frame.module.contains("/lib-dynload/")
        || listed(RUNTIME_MODULES).any(|start| module.starts_with(start))
        || listed(LIBC_FUNCTIONS).any(|known| known == name)
        || listed(LIBRARY_PREFIXES).any(|start| owner.starts_with(start))
        || frame.file.starts_with("/rustc/")
        || frame.file.contains("/include/c++/")
}

#[cfg(test)]
mod tests {
    use FrameKind::{Go, Js, Jvm, Kernel, Native, Python, Unknown};

    use super::*;

    /// Each frame is a kind, a function, and a library or else a file.
    fn blamed<'a>(stack: &[(FrameKind, &'a str, &'a str)]) -> Option<&'a str> {
        let frame = |&(kind, function, place): &(FrameKind, &'a str, &'a str)| match kind {
            Native => Frame { kind, function, module: place, ..Frame::default() },
            _ => Frame { kind, function, file: place, ..Frame::default() },
        };
        let frames =
            Vec::from_iter([Frame::process("web")].into_iter().chain(stack.iter().map(frame)));
        culprit(&frames).map(|index| frames[index].function)
    }

    /// Whatever compiled language it is, the function that called its library is blamed.
    #[test]
    fn native_libraries_are_passed_over() {
        let tails: [&[_]; 8] = [
            &[(Native, "__memset_avx2", "libc.so.6"), (Kernel, "asm_exc_page_fault", "")],
            &[(Native, "[libc.so.6+0x1a]", "libc.so.6")],
            &[(Native, "malloc", "web"), (Native, "alloc_slot", "web")],
            &[(Native, "memset", "web")],
            &[(Native, "void std::vector<int>::_M_realloc_insert<int>(int&&)", "web")],
            &[(Native, "<u8 as alloc::vec::spec_from_elem::SpecFromElem>::from_elem", "web")],
            &[
                (Native, "<alloc::vec::Vec<u8>>::resize", "web"),
                (Native, "core::ptr::write", "web"),
            ],
            &[
                (Go, "bytes.growSlice", ""),
                (Go, "internal/runtime/maps.newarray", ""),
                (Go, "runtime.mallocgc", ""),
            ],
        ];
        for tail in tails {
            let stack = [&[(Native, "main", "web"), (Native, "remember", "web")], tail].concat();
            assert_eq!(blamed(&stack), Some("remember"), "{tail:?}");
        }
        for own in ["<shop::Cart as core::clone::Clone>::clone", "[web+0x1a2b]", "read_orders"] {
            assert_eq!(blamed(&[(Native, "main", "web"), (Native, own, "web")]), Some(own));
        }
        let vendor = "net.example.com/cache.Put";
        assert_eq!(blamed(&[(Go, "main.main", ""), (Go, vendor, "")]), Some(vendor));
    }

    /// A script's function comes before an extension's, and before its standard library's.
    #[test]
    fn scripts_come_first() {
        let python = [
            (Native, "Py_RunMain", "python3.12"),
            (Python, "remember", "/app/web.py"),
            (Python, "loads", "/usr/lib/python3.12/json/__init__.py"),
            (Native, "array_fill", "_multiarray.so"),
        ];
        let node = [
            (Js, "remember", "/app/web.js"),
            (Js, "alloc", "node:buffer"),
            (Native, "Fill", "node"),
        ];
        let java = [
            (Jvm, "shop.Web.remember", ""),
            (Jvm, "java.util.Arrays.copyOf", ""),
            (Native, "MemAllocator::allocate", "libjvm.so"),
        ];
        let pushed = [
            (Unknown, "shop/Web.remember", ""),
            (Unknown, "java/util/Arrays.copyOf", ""),
            (Unknown, "byte[]", ""),
        ];
        assert_eq!(
            [blamed(&python), blamed(&node), blamed(&java), blamed(&pushed)],
            ["remember", "remember", "shop.Web.remember", "shop/Web.remember"].map(Some)
        );
        assert_eq!(blamed(&node[1..]), Some("alloc"));
    }

    /// Pages that a garbage collector touches are nobody's, whoever was running.
    #[test]
    fn runtime_alone_blames_nobody() {
        let stacks: [&[_]; 4] = [
            &[(Js, "serve", "/app/web.js"), (Native, "v8::internal::Heap::CollectGarbage", "node")],
            &[(Native, "start_thread", "libc.so.6"), (Native, "G1ParTask::work", "libjvm.so")],
            &[(Go, "runtime.gcBgMarkWorker", "")],
            &[(Unknown, "[before the agent]", "")],
        ];
        assert_eq!(stacks.map(blamed), [None; 4]);
    }
}
