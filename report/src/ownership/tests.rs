use pilotlight_profile::FrameKind::{
    self, Go, Js, Jvm, Kernel, Native, Php, Python, Ruby, Unknown,
};
use pilotlight_profile::{FrameId, ProfileType, read};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

/// A kind, a function, and a native frame's module or any other's file.
type Call = (FrameKind, &'static str, &'static str);

const PACKAGES: &str = "/usr/lib/python3.12/site-packages";

fn push(stacks: &mut Stacks, calls: &[Call]) -> StackId {
    let root = stacks.push_frame(StackId::ROOT, &Frame::process("web"));
    calls.iter().fold(root, |parent, &(kind, function, place)| {
        let (module, file) = if kind == Native { (place, "") } else { ("", place) };
        stacks.push_frame(parent, &Frame { kind, function, module, file, ..Frame::default() })
    })
}

/// The stack's own code under its process, and what it was spent on.
fn owned(calls: &[Call]) -> (String, Spent) {
    let mut stacks = Stacks::default();
    let stack = push(&mut stacks, calls);
    let mut own = OwnStacks::new(&stacks);
    let copy = own.copy(stack);
    let name = |frame: FrameId| own.into.get(frame).function;
    let mut names = Vec::from_iter(own.into.walk(copy).map(name));
    assert_eq!(names.pop(), Some("web"));
    names.reverse();
    (names.join(";"), own.ownership.spent(stack))
}

#[track_caller]
fn check(calls: &[Call], expected: &str, spent: Spent) {
    assert_eq!(owned(calls), (expected.to_owned(), spent));
}

/// Gems, Composer's packages, functions in C and the native code under them are not the application.
#[test]
fn php_and_ruby_take_their_libraries() {
    let cart = (Ruby, "Cart#total", "/app/models/cart.rb");
    let puma = (
        Ruby,
        "Puma::Reactor#select_loop",
        "/usr/local/bundle/gems/puma-6.4.2/lib/puma/reactor.rb",
    );
    check(&[puma, cart, (Ruby, "Array#sum", "")], "Cart#total", Spent::Libraries);
    check(&[cart, (Ruby, "(garbage collection)", "")], "Cart#total", Spent::Collection);
    check(
        &[puma, (Native, "NIO_Selector_run", "nio4r_ext.so")],
        "[library puma]",
        Spent::Libraries,
    );
    check(&[(Ruby, "Gem#cut", "/app/gems/jewels/gem.rb")], "Gem#cut", Spent::Itself);
    let twig = (Php, "Twig\\Template::render", "/app/vendor/twig/twig/src/Template.php");
    check(
        &[(Php, "show", "/app/src/show.php"), twig, (Php, "strtr", "")],
        "show",
        Spent::Libraries,
    );
}

/// In C, C++ and Rust, linked statically or not, the caller of a library gets its time.
#[test]
fn native_code_takes_its_libraries_and_the_kernel() {
    let start = [(Native, "_start", "web"), (Native, "__libc_start_main", "libc.so.6")];
    let under_main = |tail: &[Call]| [&start[..], &[(Native, "main", "web")], tail].concat();
    let write = [(Native, "SSL_write", "libssl.so.3"), (Kernel, "do_syscall_64", "")];
    check(&under_main(&write), "main", Spent::SystemCalls);
    let musl = [(Native, "snprintf", "web"), (Native, "printf_core", "web")];
    check(&under_main(&musl), "main", Spent::Libraries);
    let callback = [(Native, "qsort_r", "libc.so.6"), (Native, "by_price", "web")];
    check(&under_main(&callback), "main;by_price", Spent::Itself);
    let rust = [
        (Native, "tokio::runtime::task::poll", "web"),
        (Native, "<shop::Cart as core::clone::Clone>::clone", "web"),
        (Native, "<&mio::net::TcpStream as std::io::Read>::read", "web"),
    ];
    check(&rust, "<shop::Cart as core::clone::Clone>::clone", Spent::Libraries);
    check(&rust[..1], "[library tokio]", Spent::Libraries);
    let assembly = [rust[1], (Native, "ring::ec::mul", "web"), (Native, "LIMBS_shl_mod", "web")];
    check(&assembly, rust[1].1, Spent::Libraries);
    let template = [(Native, "void std::sort<int*>(int*, int*)", "web")];
    check(&under_main(&template), "main", Spent::Libraries);
    check(&under_main(&[(Native, "[web+0x1a2b]", "web")]), "main;[web+0x1a2b]", Spent::Itself);
}

/// A module with a version in its path is a dependency, whatever its name.
#[test]
fn go_tells_its_main_module_by_the_path() {
    let serve = [(Go, "runtime.goexit", ""), (Go, "net/http.(*conn).serve", "net/http/server.go")];
    let handler = (Go, "example.com/shop/cart.(*Cart).Total", "example.com/shop/cart/cart.go");
    let money = (Go, "example.org/x/money.Add[go.shape.int]", "example.org/x/money@v1.2.0/add.go");
    check(&[&serve[..], &[handler, money]].concat(), handler.1, Spent::Libraries);
    let assist = [handler, (Go, "runtime.mallocgc", ""), (Go, "runtime.gcAssistAlloc", "")];
    check(&assist, handler.1, Spent::Collection);
    check(&assist[..2], handler.1, Spent::Itself);
    check(&serve, "[library net/http]", Spent::Libraries);
    check(&[(Go, "runtime.gcBgMarkWorker", "")], "[garbage collection]", Spent::Collection);
}

/// An application that pip has installed still owns its time, and its server's launcher does not.
#[test]
fn python_application_may_be_an_installed_package() {
    let file = |rest: &str| &*format!("{PACKAGES}/{rest}").leak();
    let stack = [
        (Native, "Py_RunMain", "python3.12"),
        (Python, "<module>", "/usr/local/bin/gunicorn"),
        (Python, "handle", file("gunicorn/workers/sync.py")),
        (Python, "checkout", file("shop/views.py")),
        (Python, "round_price", file("moneylib/prices.py")),
        (Native, "PyLong_Add", "python3.12"),
    ];
    check(&stack, "checkout", Spent::Libraries);
    check(&stack[..3], "[library gunicorn]", Spent::Libraries);
    let own = (Python, "total", "/srv/django/cart.py");
    check(&[&stack[..4], &[own, stack[5]]].concat(), "total", Spent::Itself);
}

/// `pip install --target` leaves no `site-packages` in the path.
#[test]
fn python_packages_are_known_by_their_neighbours() {
    let stack = [
        (Python, "item", "/app/shop.py"),
        (Python, "url_for", "/app/deps/flask/helpers.py"),
        (Python, "build", "/app/deps/werkzeug/routing.py"),
    ];
    check(&stack, "item", Spent::Libraries);
}

/// Their threads that run no Java or JavaScript are named for what they do.
#[test]
fn virtual_machines_keep_their_chores_apart() {
    let java = [
        (Jvm, "org.springframework.web.Servlet.service", ""),
        (Jvm, "shop.Web$$Lambda.0x1.run", ""),
        (Jvm, "shop.Cart.total", ""),
        (Jvm, "java.util.HashMap.get", ""),
        (Native, "vtable stub", ""),
    ];
    check(&java, "shop.Cart.total", Spent::Libraries);
    let database = (Jvm, "org.h2.value.Value.convertTo", "");
    check(&[java[2], database], "shop.Cart.total", Spent::Libraries);
    check(&[database], database.1, Spent::Itself);
    let in_jvm = |name| [(Native, "start_thread", "libc.so.6"), (Native, name, "libjvm.so")];
    check(&in_jvm("WorkerThread::run()"), "[garbage collection]", Spent::Collection);
    check(&in_jvm("CompileBroker::compiler_thread_loop()"), "[JIT compiler]", Spent::Itself);
    let event_loop = [(Native, "node::Start", "node"), (Native, "uv_run", "libuv.so.1")];
    assert_eq!(owned(&event_loop).0, "[runtime]");
    let script = [
        (Js, "handle", "/app/node_modules/express/lib/layer.js"),
        (Js, "list", "/app/web.js"),
        (Js, "sort", ""),
        (Native, "v8::internal::Heap::CollectGarbage(int)", "node"),
    ];
    check(&[&event_loop[..], &script].concat(), "list", Spent::Collection);
}

/// What is not known stays so: no library is blamed for a stack whose callers are missing.
#[test]
fn markers_are_kept() {
    let cut = [(Unknown, "[truncated]", ""), (Jvm, "java.util.HashMap.get", "")];
    assert_eq!(owned(&cut).0, "[truncated]");
    assert_eq!(owned(&[cut[0], (Jvm, "shop.Cart.total", "")]).0, "[truncated];shop.Cart.total");
    assert_eq!(owned(&[(Unknown, "[page cache]", "")]).0, "[page cache]");
    assert_eq!(owned(&[(Kernel, "do_exit", "")]).0, "[kernel]");
}

/// Folded stacks and pprof do not say which language a frame is in.
#[test]
fn other_tools_frames_are_told_by_name() {
    let java = ["java/lang/Thread.run", "shop/Cart.total", "java/util/HashMap.get"];
    check(&java.map(|name| (Unknown, name, "")), "shop/Cart.total", Spent::Libraries);
    let go = ["runtime.main", "main.main", "encoding/json.Marshal"];
    check(&go.map(|name| (Unknown, name, "")), "main.main", Spent::Libraries);
}

const ANY_CALL: [Call; 10] = [
    (Native, "main", "web"),
    (Native, "malloc", "web"),
    (Native, "deflate", "libz.so.1"),
    (Native, "gc_collect_main", "python3.12"),
    (Python, "view", "/app/web.py"),
    (Python, "load", "/usr/lib/python3/dist-packages/shop/io.py"),
    (Python, "get", "/usr/lib/python3/dist-packages/flask/app.py"),
    (Kernel, "schedule", ""),
    (Unknown, "[truncated]", ""),
    (Unknown, "[unknown]", ""),
];

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(23), failure_persistence: None, ..ProptestConfig::default() })]

    /// No value is lost, and a stack's owner does not depend on which others were looked at first.
    #[test]
    fn total_is_kept(all in prop::collection::vec(prop::collection::vec(prop::sample::select(&ANY_CALL[..]), 0..7), 1..12)) {
        let mut stacks = Stacks::default();
        let ids = Vec::from_iter(all.iter().map(|calls| push(&mut stacks, calls)));
        let mut profile = Profile::new(ProfileType::named("cpu"));
        let samples = ids.iter().zip(1..).map(|(&stack, value)| Sample { stack, count: 1, value, labels: Default::default() });
        profile.merge_table(stacks, samples, Merging::Any);
        let own = own_code(&profile);
        prop_assert_eq!(own.total(), profile.total());

        let mut expected = std::collections::BTreeMap::<String, u128>::new();
        for (calls, value) in all.iter().zip(1..) {
            let path = owned(calls).0;
            *expected.entry(if path.is_empty() { "web".into() } else { format!("web;{path}") }).or_default() += value;
        }
        let path = |stack| {
            let mut names = Vec::from_iter(own.stacks().walk(stack).map(|frame| own.stacks().get(frame).function));
            names.reverse();
            names.join(";")
        };
        let mut found = std::collections::BTreeMap::<String, u128>::new();
        own.values().for_each(|(stack, value)| *found.entry(path(stack)).or_default() += value);
        prop_assert_eq!(found, expected);
    }
}

/// A profile that was saved as pprof has the own code that it had before.
#[test]
fn pprof_keeps_what_owners_are_told_by() {
    let mut stacks = Stacks::default();
    let calls = [(Native, "node::Start", "node"), (Js, "sort", ""), (Kernel, "do_softirq", "")];
    let stack = push(&mut stacks, &calls);
    let mut profile = Profile::new(ProfileType::named("cpu"));
    profile.merge_table(stacks, [Sample::new(stack, 1, 1)].into_iter(), Merging::Any);
    let mut file = Vec::new();
    crate::write(&profile, crate::Format::Pprof, &crate::Page::default(), &mut file).unwrap();
    let read = read::any(&file, read::Limits::NETWORK).unwrap().into_profile();
    let own = own_code(&read);
    let (stack, _) = own.values().next().unwrap();
    assert_eq!(own.stacks().leaf(stack).function, "[standard library]");
}
