//! Files that are wrong, huge or damaged.

use pilotlight_rig::Collector;

use super::{Build, assert_stored, upload};
use crate::batches::BINARY;

/// Each is refused by its name and for its own fault, while a sound one still goes in.
#[test]
fn each_bad_file_is_refused_by_name() {
    let (collector, build) = (Collector::start(BINARY).unwrap(), Build::new(""));
    build.run(
        r#"spoil() {
             offset=$(readelf -SW $1 2>/dev/null | sed -n "s/.* \\$2 *PROGBITS *[0-9a-f]* \([0-9a-f]*\).*/\1/p")
             head -c 64 /dev/zero | tr '\0' '\377' | dd of=$1 bs=1 seek=$((0x$offset + $3)) conv=notrunc
           }
           echo 'int main;' > text; : > empty; mkfifo pipe
           objcopy -R .note.gnu.build-id full no-id
           gcc -g -x c -c text -o object
           head -c $(($(wc -c < full) - 100)) full > short
           cp app.debug entries; spoil entries .debug_info 12
           cp app.debug lines; spoil lines .debug_line 0
           objcopy --compress-debug-sections app.debug packed; spoil packed .debug_info 30
           cp full huge; truncate -s 1025M huge"#,
    );
    let faults = [
        ("text", "is not an ELF file"),
        ("empty", "is empty"),
        ("pipe", "cannot be read: it is not a regular file"),
        ("absent", "cannot be read: No such file"),
        ("no-id", "has no build ID"),
        ("object", "is of no program or library"),
        ("app", "is stripped"),
        ("short", "is damaged or cut short"),
        ("entries", "is damaged or cut short: in its DWARF"),
        ("lines", "is damaged or cut short: in its DWARF"),
        ("packed", "is damaged or cut short: in a compressed section"),
        ("huge", "is over the limit of"),
    ];
    let sound = Build::new("-no-pie");
    let mut paths = Vec::from_iter(faults.map(|(name, _)| build.path(name)));
    paths.push(sound.path("app.debug"));
    let (succeeded, said) = upload(&collector, &paths);
    for (name, fault) in faults {
        let line = format!("refused {}: it {fault}", build.path(name).display());
        assert!(said.contains(&line), "{line}\n{said}");
    }
    assert!(said.contains(&format!("app.debug: {}, with lines", sound.id())), "{said}");
    assert!(!succeeded && said.contains("files refused: 12 of 13"), "{said}");
    assert_eq!(std::fs::read_dir(collector.data_dir().join("objects/symbols")).unwrap().count(), 1);
}

/// A build's directory holds more than debug files, and one of them is enough for its program.
#[test]
fn directory_is_searched() {
    let (collector, build) = (Collector::start(BINARY).unwrap(), Build::new(""));
    build.run(
        "mkdir -p deep/er bare; mv app.debug deep/er; rm full; ln -s .. deep/loop; mkfifo pipe
         echo 'int x;' > bare/x.c; gcc -c bare/x.c -o bare/x.o",
    );
    let (succeeded, said) = upload(&collector, &[build.path("")]);
    let outcomes = Vec::from_iter(said.lines().filter_map(|line| line.split(' ').next()));
    assert!(succeeded && outcomes == ["stored", "known"], "{said}");
    let (succeeded, said) = upload(&collector, &[build.path("bare")]);
    assert!(!succeeded && said.contains("there is no program"), "{said}");
}

/// An upload passes through the collector, and does not sit in its memory.
#[test]
fn large_file_takes_little_memory() {
    let (collector, build) = (Collector::start(BINARY).unwrap(), Build::new(""));
    build.run("truncate -s 150M full");
    let before = collector.peak_rss_bytes().unwrap();
    assert_stored(&collector, build.path("full"));
    let grown = collector.peak_rss_bytes().unwrap() - before;
    assert!(grown < 40 << 20, "{grown} bytes");
}
