//! Works out where CPython's fields are, by compiling against each version's own headers.

use std::fmt::Write as _;

use anyhow::Result;
use pilotlight_rig::conda;
use xshell::{Shell, cmd};

const MINORS: std::ops::RangeInclusive<u8> = 9..=15;
const OUTPUT: &str = "agent/src/runtimes/python/layouts.rs";
const HEAD: &str = "\
//! Made from CPython's headers by `cargo xtask layouts python`.

use super::layout::Layout;

/// By minor version. From 3.13, each number is where in `_PyRuntime` a process has the real one.
#[rustfmt::skip]
pub(super) const LAYOUTS: &[(u8, Layout)] = &[
";

pub(super) fn write(sh: &Shell) -> Result<()> {
    let (scratch, mut text) = (sh.create_temp_dir()?, HEAD.to_owned());
    let program = scratch.path().join("layout");
    for minor in MINORS {
        let headers =
            conda::prefix(&format!("python=3.{minor}"))?.join(format!("include/python3.{minor}"));
        cmd!(sh, "gcc -I{headers} -I{headers}/internal -o {program} xtask/src/layouts/python.c")
            .quiet()
            .run()?;
        writeln!(text, "    ({minor}, Layout {{")?;
        let fields = cmd!(sh, "{program}").read()?;
        for row in fields.lines().collect::<Vec<_>>().chunks(4) {
            writeln!(text, "        {}", row.join(" "))?;
        }
        writeln!(text, "    }}),")?;
    }
    Ok(sh.write_file(OUTPUT, text + "];\n")?)
}
