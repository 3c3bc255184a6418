//! Tokens and certificates for a test.

use std::fs;
use std::os::unix::fs::symlink;
use std::process::Command;

use pilotlight_rig::{Collector, output_of};
use tempfile::TempDir;

use crate::batches::BINARY;

pub(crate) const ROLES: [&str; 5] = ["agent", "push", "read", "capture", "symbols"];

/// The token that [`Secrets::for_each_role`] gives a role.
pub(crate) fn token(role: &str) -> String {
    format!("s3cret-for-{role}-0123456789")
}

/// A directory that is laid out and updated as the kubelet does a mounted Secret.
pub(crate) struct Secrets(TempDir);

impl Secrets {
    pub(crate) fn new(files: &[(&str, impl AsRef<[u8]>)]) -> Self {
        let secrets = Self(tempfile::tempdir().unwrap());
        secrets.replace(files);
        secrets
    }

    pub(crate) fn for_each_role() -> Self {
        Self::new(&ROLES.map(|role| (role, token(role))))
    }

    /// A new CA's `ca.crt`, and its `tls.crt` and `tls.key` for a name such as `IP:127.0.0.1`.
    pub(crate) fn certificate(name: &str) -> Self {
        let made = tempfile::tempdir().unwrap();
        let new = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc -days 2";
        let ca = format!("{new} -subj /CN=ca -keyout ca.key -out ca.crt");
        let leaf = format!(
            "{new} -subj /CN=collector -keyout tls.key -out tls.crt -CA ca.crt -CAkey ca.key \
             -addext subjectAltName={name} -addext basicConstraints=critical,CA:FALSE"
        );
        for arguments in [ca, leaf] {
            output_of(Command::new("openssl").args(arguments.split(' ')).current_dir(&made))
                .unwrap();
        }
        let files = ["ca.crt", "ca.key", "tls.crt", "tls.key"];
        Self::new(&files.map(|file| (file, fs::read(made.path().join(file)).unwrap())))
    }

    /// Swaps all the files at once. No file is written to, and no name's own link changes.
    pub(crate) fn replace(&self, files: &[(&str, impl AsRef<[u8]>)]) {
        let version = TempDir::with_prefix_in("..", self.0.path()).unwrap().keep();
        for (name, contents) in files {
            fs::write(version.join(name), contents).unwrap();
            _ = symlink(format!("..data/{name}"), self.path(name));
        }
        symlink(version, self.path("..data_tmp")).unwrap();
        fs::rename(self.path("..data_tmp"), self.path("..data")).unwrap();
    }

    pub(crate) fn path(&self, name: &str) -> String {
        self.0.path().join(name).to_str().unwrap().to_owned()
    }

    pub(crate) fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    /// A collector with these as its tokens.
    pub(crate) fn collector(&self, flags: &[&str]) -> Collector {
        Collector::start_with(BINARY, &[&["--token-dir", &self.path("")], flags].concat()).unwrap()
    }
}
