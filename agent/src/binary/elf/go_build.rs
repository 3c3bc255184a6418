//! What a Go program says that it was built from. The layout is that of Go's `debug/buildinfo`,
//! from Go 1.18:
//!
//! ```text
//! | header, 32 bytes | length | Go's version | length | 16 bytes | lines of text | 16 bytes |
//! ```

use pilotlight_profile::origin::{self, DIRTY};
use prost::encoding::decode_varint;
use serde::{Deserialize, Serialize};

use super::Elf;

const HEADER_BYTES: usize = 32;
const SENTINEL_BYTES: usize = 16;
/// A container's first process is runc until its own program is started.
const RUNC: &str = "github.com/opencontainers/runc";
/// On these, a repository is an owner and a name, and a module may be a directory in it.
const HOSTS_WITH_OWNERS: [&str; 3] = ["github.com", "bitbucket.org", "codeberg.org"];

/// The commit that a Go program was built from.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct GoBuild {
    /// What its module's path stands for, if that begins with a host.
    pub(crate) repository: Option<String>,
    pub(crate) revision: String,
}

impl GoBuild {
    /// `None` unless it is a Go program that was built in a git checkout.
    pub(crate) fn of(elf: &Elf<'_>) -> Option<Self> {
        let mut rest = elf.section(".go.buildinfo")?.1.get(HEADER_BYTES..)?;
        let mut string = || {
            let length = usize::try_from(decode_varint(&mut rest).ok()?).ok()?;
            rest.split_off(..length)
        };
        let framed = string().and_then(|_version| string())?;
        let text = framed.get(SENTINEL_BYTES..framed.len().checked_sub(SENTINEL_BYTES)?)?;
        Self::parse(str::from_utf8(text).ok()?)
    }

    fn parse(text: &str) -> Option<Self> {
        let value = |key: &str| text.lines().find_map(|line| line.strip_prefix(key));
        let module = value("mod\t")?.split('\t').next().filter(|&module| module != RUNC)?;
        value("build\tvcs=").filter(|&system| system == "git")?;
        let dirty = if value("build\tvcs.modified=") == Some("true") { DIRTY } else { "" };
        let revision = origin::revision(&format!("{}{dirty}", value("build\tvcs.revision=")?))?;
        Some(Self { repository: repository_of(module), revision })
    }
}

fn repository_of(module: &str) -> Option<String> {
    let mut components = Vec::from_iter(module.split('/'));
    components.pop_if(|last| last.strip_prefix('v').is_some_and(|n| n.parse::<u32>().is_ok()));
    if let Some(last) = components.iter().position(|component| component.ends_with(".git")) {
        components.truncate(last + 1);
    } else if components.first().is_some_and(|host| HOSTS_WITH_OWNERS.contains(host)) {
        components.truncate(3);
    }
    origin::repository(&components.join("/"))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A module may be a directory or a major version of its repository, or name no host at all.
    #[test]
    fn module_gives_its_repository() {
        for (module, repository) in [
            ("github.com/acme/shop/api/v2", Some("https://github.com/acme/shop")),
            ("git.acme.io/team/web/shop/v3", Some("https://git.acme.io/team/web/shop")),
            ("git.acme.io/team/shop.git/api", Some("https://git.acme.io/team/shop.git")),
            ("shop", None),
        ] {
            let text = format!(
                "mod\t{module}\t(devel)\t\nbuild\tvcs=git\nbuild\tvcs.revision=1a2b3c4d\n\
                 build\tvcs.modified=true\n"
            );
            let repository = repository.map(String::from);
            let expected = GoBuild { repository, revision: "1a2b3c4d-dirty".into() };
            assert_eq!(GoBuild::parse(&text), Some(expected));
        }
    }
}
