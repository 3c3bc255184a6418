//! Where names come from, and files that try to mislead or to hurt.

use std::fs::File;
use std::net::TcpStream;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use pilotlight_rig::workloads::{build, compile_c};
use pilotlight_rig::{output_of, wait_until};
use tempfile::TempDir;

use crate::cluster::Cluster;
use crate::recorded::{
    Recorded, Running, cases, library, record, record_script, recorder, spinner,
};

const INLINED: &str = ";main;inlining;inlined;";

fn with_dwarf() -> PathBuf {
    compile_c("cases_g", "cases.c", &["-O2", "-g", "-pthread", "-Wl,--build-id"]).unwrap()
}

/// A directory with a stripped `app` and its `app.debug`, after `script` has run there.
fn split_debug(script: &str) -> TempDir {
    let directory = tempfile::tempdir().unwrap();
    let prepare =
        format!(r#"objcopy --only-keep-debug "$0" app.debug; strip -o app "$0"; {script}"#);
    output_of(Command::new("sh").args(["-ec", &prepare]).arg(with_dwarf()).current_dir(&directory))
        .unwrap();
    directory
}

/// DWARF gives inlined calls, files and lines.
#[test]
fn dwarf_gives_inlined_calls_and_lines() {
    let directory = tempfile::tempdir().unwrap();
    let profile = directory.path().join("cpu.pprof");
    let mut command = Command::new(crate::recorded::BINARY);
    output_of(
        command
            .args(["record", "-o"])
            .arg(&profile)
            .arg("--")
            .arg(with_dwarf())
            .args(["inlining", "1"]),
    )
    .unwrap();
    let top = output_of(
        Command::new("go")
            .args(["tool", "pprof", "-symbolize=none", "-top", "-lines"])
            .arg(profile),
    )
    .unwrap();
    let source =
        std::fs::read_to_string(pilotlight_rig::workloads::sources().join("cases.c")).unwrap();
    let line = source.lines().position(|line| line.contains("void inlined(")).unwrap() + 1;
    let hottest = top.lines().skip_while(|line| !line.contains("flat%")).nth(1).unwrap();
    assert!(
        hottest.contains(" inlined ") && hottest.ends_with(&format!("cases.c:{line} (inline)")),
        "{top}"
    );
}

/// GCC moves the path for exceptions out of `serve`, and DWARF then gives it in two parts.
#[test]
fn function_with_a_cold_part_is_named() {
    for (name, debug) in [("cold_split_g", "-g"), ("cold_split", "-g0")] {
        let program = build(name, &["g++"], &["cold_split.cpp"], &["-O2", debug]).unwrap();
        let symbols = output_of(Command::new("nm").arg(&program)).unwrap();
        assert!(symbols.contains("_Z5servev.cold"), "{symbols}");
        record(program, &[]).assert_mostly(0.95, ";main;serve();");
    }
}

/// With line tables alone, DWARF has no function's path.
#[test]
fn line_tables_keep_a_functions_full_path() {
    let flags = ["-O", "-Cdebuginfo=line-tables-only"];
    let program = build("line_tables", &["rustc"], &["line_tables.rs"], &flags).unwrap();
    let recorded = record(program, &[]);
    recorded.assert_mostly(0.95, "line_tables::Ledger<");
    recorded.assert_mostly(0.95, ">::total;");
}

/// A function that DWARF knows by an alias has the name that it would have without DWARF.
/// That name is not taken for C++'s way to write `float`.
#[test]
fn symbol_names_a_function_with_aliases() {
    let directory = split_debug(r#"objcopy --redefine-sym inlining=f "$0" app"#);
    let recorded = record(directory.path().join("app"), &["inlining", "0.5"]);
    recorded.assert_mostly(0.9, ";main;f;inlined;");
}

/// Split DWARF gives inlined calls, from a source's own file and from a package of them.
#[test]
fn split_dwarf_gives_inlined_calls() {
    for more in ["", "-gdwarf-4; dwp -e app; rm *.dwo"] {
        let directory = tempfile::tempdir().unwrap();
        let script = format!(r#"gcc "$0/cases.c" -o app -O2 -pthread -g -gsplit-dwarf {more}"#);
        let sources = pilotlight_rig::workloads::sources();
        output_of(Command::new("sh").args(["-ec", &script]).arg(sources).current_dir(&directory))
            .unwrap();
        record(directory.path().join("app"), &["inlining", "0.5"]).assert_mostly(0.9, INLINED);
    }
}

/// A memfd that holds a program is a file like any other, and no JIT's code.
#[test]
fn program_in_a_memfd_is_named() {
    let launcher = compile_c("from_memfd", "from_memfd.c", &["-O2"]).unwrap();
    record(launcher, &[cases().to_str().unwrap(), "spin", "1"]).assert_mostly(0.9, ";main;spin;");
}

/// A stripped program has no names, and its samples stay together by function.
#[test]
fn stripped_program_shows_module_and_offset() {
    let directory = split_debug("");
    let symbols = output_of(Command::new("nm").arg(with_dwarf())).unwrap();
    let address = symbols.lines().find_map(|line| line.strip_suffix(" T inlining")).unwrap();
    let frame = format!(";[app+0x{}];", address.trim_start_matches('0'));
    let recorded = record(directory.path().join("app"), &["inlining", "1"]);
    recorded.assert_mostly(0.9, &frame);
    assert!(recorded.stderr.contains("mostly in app"), "{recorded:?}");
}

/// A frame without a name keeps what is needed to name it later: its file's build ID, and the address
/// of its instruction.
#[test]
fn unnamed_frame_keeps_build_id_and_address() {
    let symbols = output_of(Command::new("nm").arg(with_dwarf())).unwrap();
    let address = symbols.lines().find_map(|line| line.strip_suffix(" T inlining")).unwrap();
    let address = u64::from_str_radix(address, 16).unwrap();
    let notes = output_of(Command::new("readelf").arg("-n").arg(with_dwarf())).unwrap();
    let build_id = notes.lines().find_map(|line| line.trim().strip_prefix("Build ID: ")).unwrap();

    let directory = split_debug("");
    let mut command = Command::new(crate::recorded::BINARY);
    command.args(["record", "--format=pprof", "--"]).arg(directory.path().join("app"));
    let output = command.args(["inlining", "1"]).env_remove("DEBUGINFOD_URLS").output().unwrap();
    let block = pilotlight_profile::read::pprof(&output.stdout).unwrap();
    let frames = block.slices[0].samples.iter().flat_map(|sample| block.stacks.walk(sample.stack));
    let name = format!("[app+{address:#x}]");
    let frame = frames.map(|id| block.stacks.get(id)).find(|frame| frame.function == name).unwrap();
    assert_eq!(frame.build_id, build_id);
    let mut witness = Command::new("addr2line");
    witness.args(["-f", "-i", "-e"]).arg(with_dwarf()).arg(format!("{:#x}", frame.address));
    let functions = output_of(&mut witness).unwrap();
    assert_eq!(functions.lines().rev().nth(1), Some("inlining"), "{functions}");
}

/// A debug link is followed, and a file of that name from another build is not believed.
#[test]
fn debug_link_is_followed_and_checked() {
    let directory = split_debug("objcopy --add-gnu-debuglink=app.debug app");
    let app = directory.path().join("app");
    record(&app, &["inlining", "1"]).assert_mostly(0.9, INLINED);
    std::fs::copy(spinner("a"), directory.path().join("app.debug")).unwrap();
    record(&app, &["inlining", "1"]).assert_mostly(0.9, ";[app+0x");
}

/// The build-id directory is the container's own.
#[test]
fn build_id_directory_is_searched_in_the_container() {
    let directory = split_debug(
        r#"id=$(readelf -n app | sed -n 's/.*Build ID: //p'); at=debug/.build-id/$(echo $id | cut -c1-2)
        mkdir -p $at; mv app.debug $at/$(echo $id | cut -c3-).debug"#,
    );
    let script =
        r#"mkdir -p /usr/lib/debug; mount --bind debug /usr/lib/debug; exec ./app inlining 600"#;
    let mut container = Command::new("unshare");
    container.args(["-m", "sh", "-ec", script]).current_dir(&directory);
    Running::start(&mut container).record().assert_mostly(0.9, INLINED);
}

/// A debug file names the frames of the container that has it, whichever is seen first, and no other's.
#[test]
fn debug_file_serves_its_own_container_alone() {
    let directory = split_debug(
        r#"id=$(readelf -n app | sed -n 's/.*Build ID: //p'); at=debug/.build-id/$(echo $id | cut -c1-2)
        mkdir -p $at; mv app.debug $at/$(echo $id | cut -c3-).debug
        for name in before with after; do ln -s app $name; done"#,
    );
    let script = r#"mkdir -p /usr/lib/debug
        (sleep 1; exec unshare -m sh -ec 'mount --bind debug /usr/lib/debug; exec ./with inlining 600') &
        (sleep 1.5; exec ./after inlining 600) & exec ./before inlining 600"#;
    let cgroup = pilotlight_rig::Cgroup::create().unwrap();
    let all = Running::start(cgroup.command("sh").args(["-ec", script]).current_dir(&directory));
    let recorded = Recorded::of(recorder().args(["-d", "2.5", "--pid", &all.0.id().to_string()]));
    recorded.of_process("with").once_loaded().assert_mostly(0.9, INLINED);
    for without in ["before", "after"] {
        recorded.of_process(without).once_loaded().assert_mostly(0.9, ";[app+0x");
    }
}

/// A FIFO where the debug file should be holds nothing up.
#[test]
fn fifo_as_debug_file_is_passed_over() {
    let directory =
        split_debug("objcopy --add-gnu-debuglink=app.debug app; rm app.debug; mkfifo app.debug");
    record(directory.path().join("app"), &["inlining", "1"]).assert_mostly(0.9, ";[app+0x");
}

/// MiniDebugInfo, the compressed symbol table inside Fedora's and RHEL's programs, gives names.
#[test]
fn mini_debug_info_gives_names() {
    let directory = split_debug(
        "strip -g app.debug; xz app.debug; objcopy --add-section .gnu_debugdata=app.debug.xz app",
    );
    record(directory.path().join("app"), &["inlining", "1"]).assert_mostly(0.9, ";main;inlining;");
}

/// Debian's debuginfod server supplies names, and once it is gone the cache does.
#[test]
fn debuginfod_is_asked_and_cached() {
    let directory = split_debug("mkdir served; mv app.debug served");
    let port = pilotlight_rig::free_address().unwrap().port();
    // This version listens on every address, so it and its clients get a network of their own.
    let mut server = Command::new("unshare");
    server.args(["-n", "sh", "-ec", r#"ip link set lo up; exec "$@""#, "sh", "debuginfod"]);
    server.args(["-d", ":memory:", "-p", &port.to_string(), "-F"]);
    server.arg(directory.path().join("served")).env_remove("DEBUGINFOD_URLS");
    let server = Running(server.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap());
    let (url, network) =
        (format!("http://127.0.0.1:{port}"), format!("--net=/proc/{}/ns/net", server.0.id()));
    let beside_server = |program: &str| {
        let mut command = Command::new("nsenter");
        command.args([&network, program]);
        command
    };
    let app = directory.path().join("app");
    wait_until("the server to index the file", || {
        let mut find = beside_server("debuginfod-find");
        let cache = tempfile::tempdir()?;
        find.arg("debuginfo")
            .arg(&app)
            .env("DEBUGINFOD_URLS", &url)
            .env("DEBUGINFOD_CACHE_PATH", cache.path());
        Ok(output_of(&mut find).is_ok())
    })
    .unwrap();

    let record_app = |mut command: Command| {
        command.env("DEBUGINFOD_URLS", format!(" {url}/ ")).env("XDG_CACHE_HOME", directory.path());
        Recorded::of(command.arg("--").arg(&app).args(["inlining", "1"]))
            .assert_mostly(0.9, INLINED);
    };
    record_app(crate::recorded::with_record_arguments(beside_server(crate::recorded::BINARY)));
    drop(server);
    record_app(recorder());
}

/// A debug file that is uploaded after the server has answered 404 still gives names.
#[test]
fn debuginfod_is_asked_again() {
    let directory = split_debug("mkdir served");
    let port = pilotlight_rig::free_address().unwrap().port();
    let address = format!("127.0.0.1:{port}");
    let log = directory.path().join("log");
    let mut server = Command::new("busybox");
    server.args(["httpd", "-f", "-vv", "-h", "served", "-p", &address]);
    server.current_dir(&directory).stdout(Stdio::null()).stderr(File::create(&log).unwrap());
    let _server = Running(server.spawn().unwrap());
    wait_until("the server", || Ok(TcpStream::connect(&address).is_ok())).unwrap();

    let cluster = Cluster::start();
    let _agent = cluster.agent(&["--debuginfod-urls", &format!("http://{address}")]);
    let app = directory.path().join("app");
    let _container = cluster.node.container("late").run(&app, &["inlining", "600"]).unwrap();
    let notes = output_of(Command::new("readelf").arg("-n").arg(&app)).unwrap();
    let (_, id) = notes.trim().rsplit_once("Build ID: ").unwrap();
    let path = format!("buildid/{}", id.lines().next().unwrap());
    wait_until("a miss", || Ok(std::fs::read_to_string(&log)?.contains(&path))).unwrap();

    let served = directory.path().join("served").join(path);
    std::fs::create_dir_all(&served).unwrap();
    std::fs::rename(directory.path().join("app.debug"), served.join("debuginfo")).unwrap();
    let is_named = || Ok(cluster.stacks().with(INLINED).total() > 0);
    wait_until("names", is_named).unwrap();
}

/// A function that lost its symbol is not named after the exported label before it.
#[test]
fn sparse_symbols_give_no_neighbour() {
    let recorded = record(cases(), &["libraries", "1", library("hidden", true).to_str().unwrap()]);
    recorded.with(";enter;").assert_mostly(0.95, ";enter;[libhidden.so+0x");
    assert_eq!(recorded.with("neighbour").total(), 0);
}

/// Code in a segment after a large `.bss` is found through the right segment.
#[test]
fn code_after_a_large_bss_is_named() {
    let far = compile_c("far", "far.c", &["-O2", "-no-pie", "-Wl,--section-start=.far=0x20000000"]);
    record(far.unwrap(), &["1"]).assert_mostly(0.9, ";main;far_away;");
}

/// Two programs at one path, with one inode number, in two overlay mounts, each keep their names.
#[test]
fn overlay_mounts_do_not_merge_files() {
    let directory = tempfile::tempdir().unwrap();
    let script = r#"cd "$1"; shift; mkdir layers root
        for program; do
            unshare -m sh -ec 'mount -t tmpfs none layers; mkdir layers/a layers/b; cp "$0" layers/a/app
                mount -t overlay none -o lowerdir=layers/a:layers/b root; root/app spin 1' "$program" &
        done; wait"#;
    let recorded = record_script(&[], script, &[directory.path(), &spinner("a"), &spinner("b")])
        .of_process("app");
    recorded.assert_mostly(0.4, ";main;spin_a;");
    recorded.assert_mostly(0.4, ";main;spin_b;");
}

/// A library that is overwritten in place before it is named does not lend its successor's names.
#[test]
fn overwritten_library_is_unnamed_not_misnamed() {
    let directory = tempfile::tempdir().unwrap();
    let script = r#"cp "$3" "$1/lib.so"; "$2" libraries 1 "$1/lib.so"; cat "$4" >"$1/lib.so""#;
    let paths = [directory.path(), &cases(), &library("first", false), &library("other", false)];
    let recorded = record_script(&[], script, &paths).with(";in_libraries;");
    recorded.assert_mostly(0.7, ";[lib.so+0x");
    assert_eq!(recorded.with(";other;").total(), 0);
}

/// The real `rustc`, with its millions of unwind rows, is whole from a cold start.
#[test]
fn rustc_is_whole() {
    let directory = tempfile::tempdir().unwrap();
    let script = r#"cargo=$1 scratch=$2; ln -s "${cargo%/*}/rustc" "$scratch/again"
        build() { "$cargo" build --release --offline -p regex-syntax --target-dir "$scratch/$1"; }
        build first; RUSTC="$scratch/again" build second"#;
    let mut command = Command::new(crate::recorded::BINARY);
    command.args(["record", "--format", "folded", "--", "sh", "-ec", script, "sh", env!("CARGO")]);
    let recorded = Recorded::of(command.arg(directory.path()));
    recorded.of_process("rustc").assert_mostly(0.95, ";");
    recorded.of_process("again").assert_mostly(0.98, ";");
}
