//! The systems that a release is for, and the names of each one's files.

use std::fmt;

use super::VERSION;

/// An operating system on a kind of CPU, in Rust's names for them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Platform {
    arch: &'static str,
    os: &'static str,
}

impl Platform {
    pub(crate) const HOST: Self = Self { arch: std::env::consts::ARCH, os: std::env::consts::OS };
    /// The release workflow has a runner for each.
    pub(crate) const ALL: [Self; 4] = [
        Self { arch: "x86_64", os: "linux" },
        Self { arch: "aarch64", os: "linux" },
        Self { arch: "x86_64", os: "macos" },
        Self { arch: "aarch64", os: "macos" },
    ];

    pub(crate) fn is_linux(self) -> bool {
        self.os == "linux"
    }

    /// Cargo's flags for its binary. Only Linux has the agent.
    pub(crate) fn features(self) -> &'static [&'static str] {
        if self.is_linux() { &[] } else { &["--no-default-features"] }
    }

    /// Images and krew use Go's names.
    pub(crate) fn go_arch(self) -> &'static str {
        if self.arch == "aarch64" { "arm64" } else { "amd64" }
    }

    pub(crate) fn go_os(self) -> &'static str {
        if self.is_linux() { "linux" } else { "darwin" }
    }

    /// The directory in the tarball.
    pub(crate) fn stem(self) -> String {
        format!("pilotlight-{VERSION}-{self}")
    }

    pub(crate) fn tarball(self) -> String {
        self.stem() + ".tar.gz"
    }

    pub(crate) fn plugin_archive(self) -> String {
        self.stem() + ".krew.tar.gz"
    }

    pub(crate) fn sbom(self) -> String {
        self.stem() + ".cdx.json"
    }

    pub(crate) fn image_archive(self) -> String {
        self.stem() + ".image.tar"
    }

    /// All that `release build` makes on it.
    pub(crate) fn files(self) -> Vec<String> {
        let mut files = vec![self.tarball(), self.plugin_archive(), self.sbom()];
        files.extend(self.is_linux().then(|| self.image_archive()));
        files
    }
}

impl fmt::Display for Platform {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{}-{}", self.arch, self.os)
    }
}
