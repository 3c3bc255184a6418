//! The PHP and Ruby applications that several benchmarks run, from Debian's packages.

use std::path::PathBuf;

use anyhow::Result;
use xshell::{Shell, cmd};

use crate::install::{self, Need};

/// PHP comes first, or the wiki would bring a web server of its own.
pub(super) const PACKAGES: &[Need] = &[
    ("/usr/share/doc/php-fpm", &["php-fpm"]),
    ("/usr/share/doc/php-excimer", &["php-excimer"]),
    ("/usr/share/dokuwiki", &["dokuwiki"]),
    ("/usr/share/doc/ruby-sinatra", &["ruby-sinatra"]),
    ("puma", &["puma"]),
    ("nginx", &["nginx-light", "nginx"]),
    ("wrk", &["wrk"]),
];

/// A copy of DokuWiki's pages, and its directory of plug-ins and themes. Containers need both.
pub(super) fn wiki_files(sh: &Shell) -> Result<[PathBuf; 2]> {
    let data = sh.create_dir(install::directory("applications")?)?.join("wiki");
    if !data.exists() {
        cmd!(sh, "cp -rL /var/lib/dokuwiki/data {data}").quiet().run()?;
    }
    Ok([data, "/var/lib/dokuwiki".into()])
}
