//! Signs with cosign, and verifies each signature as a user would.

use std::path::{Path, PathBuf};

use anyhow::Result;
use pilotlight_rig::conda;
use xshell::{Cmd, Shell, cmd};

const COSIGN: &str = "cosign=3.0.4";
/// Vouches for a workflow's identity.
const ISSUER: &str = "https://token.actions.githubusercontent.com";

/// cosign, with its flags for one identity.
#[derive(Debug)]
pub(crate) struct Signer {
    cosign: PathBuf,
    to_sign: Vec<String>,
    to_verify: Vec<String>,
}

impl Signer {
    /// Signs as the running workflow, whose URL is given, with no key to keep. Sigstore's public
    /// log records each signature.
    pub(super) fn of_workflow(url: &str) -> Result<Self> {
        let to_verify = vec![
            format!("--certificate-identity={url}"),
            format!("--certificate-oidc-issuer={ISSUER}"),
        ];
        Ok(Self { cosign: cosign()?, to_sign: Vec::new(), to_verify })
    }

    /// Signs with a key that it makes in `directory`, and asks none of Sigstore's services.
    pub(crate) fn with_new_key(sh: &Shell, directory: &Path) -> Result<Self> {
        let cosign = cosign()?;
        let _directory = sh.push_dir(directory);
        cmd!(sh, "{cosign} generate-key-pair").env("COSIGN_PASSWORD", "").run()?;
        // Both list no service. cosign would otherwise fetch the public ones.
        cmd!(sh, "{cosign} signing-config create --out services.json").run()?;
        cmd!(sh, "{cosign} trusted-root create --out root.json").run()?;
        let flag = |name: &str, file: &str| format!("--{name}={}", directory.join(file).display());
        let root = flag("trusted-root", "root.json");
        let services = flag("signing-config", "services.json");
        Ok(Self {
            cosign,
            to_sign: vec![flag("key", "cosign.key"), services, root.clone()],
            to_verify: vec![flag("key", "cosign.pub"), "--insecure-ignore-tlog".to_owned(), root],
        })
    }

    /// The flags with which `cosign verify` takes these signatures, and nobody else's.
    pub(super) fn flags_to_verify(&self) -> &[String] {
        &self.to_verify
    }

    /// Signs an image or a chart in its registry. `subject` has a digest.
    pub(super) fn sign(&self, sh: &Shell, subject: &str) -> Result<()> {
        self.signing(sh, "sign").arg(subject).run()?;
        Ok(self.verifying(sh, "verify").arg(subject).run()?)
    }

    pub(super) fn attest_sbom(&self, sh: &Shell, subject: &str, sbom: &Path) -> Result<()> {
        let about = ["--type=cyclonedx", subject];
        self.signing(sh, "attest").arg("--predicate").arg(sbom).args(about).run()?;
        Ok(self.verifying(sh, "verify-attestation").args(about).run()?)
    }

    pub(super) fn sign_file(&self, sh: &Shell, file: &str, signature: &str) -> Result<()> {
        let about = ["--bundle", signature, file];
        self.signing(sh, "sign-blob").args(about).run()?;
        Ok(self.verifying(sh, "verify-blob").args(about).run()?)
    }

    fn signing<'a>(&self, sh: &'a Shell, verb: &str) -> Cmd<'a> {
        let cosign = sh.cmd(&self.cosign).env("COSIGN_PASSWORD", "");
        cosign.args([verb, "--yes"]).args(&self.to_sign)
    }

    fn verifying<'a>(&self, sh: &'a Shell, verb: &str) -> Cmd<'a> {
        sh.cmd(&self.cosign).arg(verb).args(&self.to_verify).ignore_stdout()
    }
}

fn cosign() -> Result<PathBuf> {
    Ok(conda::prefix(COSIGN)?.join("bin/cosign"))
}
