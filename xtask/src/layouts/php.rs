//! Works out where PHP's fields are, by compiling against each version's own headers.

use anyhow::Result;
use pilotlight_rig::php;
use xshell::{Shell, cmd};

pub(super) fn write(sh: &Shell) -> Result<()> {
    let scratch = sh.create_temp_dir()?;
    let (program, mut rows) = (scratch.path().join("layout"), String::new());
    for version in php::VERSIONS {
        let headers = php::headers(version)?;
        let flags =
            ["", "main", "Zend", "TSRM"].map(|name| format!("-I{}", headers.join(name).display()));
        cmd!(sh, "gcc -D_GNU_SOURCE {flags...} -o {program} xtask/src/layouts/php.c")
            .quiet()
            .run()?;
        rows.extend(["    ", &cmd!(sh, "{program}").read()?, "\n"]);
    }
    super::write_table(sh, "php", "PHP's headers", &rows)
}
