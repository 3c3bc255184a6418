//! Finds the application's function in a stack that allocated or touched memory. The leaf is
//! seldom it: that is `memset`, `malloc`, the kernel or an interpreter.

use pilotlight_profile::Frame;
use pilotlight_report::ownership::{Language, Owner, is_call_of_libc};

/// V8 collects garbage on the thread of whichever function happened to allocate next.
const COLLECTORS: [&str; 3] = ["Heap::CollectGarbage", "Scavenger", "MarkCompactCollector"];

/// How good a frame is to name. The later, the better.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Suspect {
    /// The standard library of a language with a runtime, which may hold memory for the application.
    ScriptLibrary,
    /// Dependencies are suspects too: the cache that grows is often a library's.
    NativeApplication,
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
    let callers = &frames[..frames.iter().position(is_call_of_libc).unwrap_or(frames.len())];
    let suspects =
        callers.iter().zip(0..).filter_map(|(frame, index)| Some((suspect(frame)?, index)));
    suspects.max().map(|(_, index)| index)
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

fn suspect(frame: &Frame<'_>) -> Option<Suspect> {
    let is_script = Language::of(frame).is_hosted();
    match Owner::of(frame, |_| false) {
        Owner::Application | Owner::Package(_) | Owner::Library(_) => {
            Some(if is_script { Suspect::ScriptApplication } else { Suspect::NativeApplication })
        }
        Owner::Standard(_) if is_script => Some(Suspect::ScriptLibrary),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use pilotlight_profile::FrameKind::{self, Go, Js, Jvm, Kernel, Native, Python, Unknown};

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
