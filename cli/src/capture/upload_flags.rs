//! Where reports are uploaded to, and as whom. No message here quotes a password.

use std::env::{self, VarError};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use pilotlight_client::capture::upload::{HOW_TO_LOG_IN, Login, Uploader};
use pilotlight_client::credentials;
use reqwest::{Certificate, Url};

use crate::output::note;

const USER: &str = "PILOTLIGHT_UPLOAD_USER";
const PASSWORD: &str = "PILOTLIGHT_UPLOAD_PASSWORD";

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Upload")]
pub(crate) struct UploadFlags {
    /// PUT each file to URL/CONTAINER/FILE, as $PILOTLIGHT_UPLOAD_USER with
    /// $PILOTLIGHT_UPLOAD_PASSWORD
    // Not a `Url`, since clap quotes a value that it refuses.
    #[arg(long, env = "PILOTLIGHT_UPLOAD", value_name = "URL", hide_env_values = true)]
    upload: Option<String>,
    /// A file that holds USER:PASSWORD, in place of those variables
    #[arg(long, env = "PILOTLIGHT_UPLOAD_AUTH_FILE", value_name = "FILE", hide_env_values = true)]
    upload_auth_file: Option<PathBuf>,
    /// The PEM certificate of the CA to trust for uploads [default: the system's]
    #[arg(long, env = "PILOTLIGHT_UPLOAD_CA", value_name = "FILE")]
    upload_ca: Option<PathBuf>,
}

impl UploadFlags {
    /// Finds what is wrong with the flags before the capture is taken. Nothing is sent yet.
    pub(crate) fn uploader(&self) -> Result<Option<Uploader>> {
        let Some(url) = self.upload.as_deref().map(base_url).transpose()? else { return Ok(None) };
        let login = match &self.upload_auth_file {
            Some(path) => Some(login_from_file(path)?),
            None => login_from_environment()?,
        };
        if url.scheme() == "http" {
            ensure!(
                self.upload_ca.is_none(),
                "--upload-ca is given, but {url} would be reached without TLS \
                 (write it with https://, or leave out --upload-ca)"
            );
            if login.is_some()
                && !matches!(url.host_str(), Some("localhost" | "127.0.0.1" | "[::1]"))
            {
                note("--upload is not https, so the password is sent unencrypted");
            }
        }
        let authorities = self.upload_ca.as_deref().map(authorities).transpose()?;
        Uploader::new(url, login, authorities, note).map(Some)
    }
}

fn base_url(text: &str) -> Result<Url> {
    const REMEDY: &str = "write it like https://nexus.example.com/repository/profiles";
    let url =
        Url::parse(text).map_err(|error| anyhow!("cannot use --upload: {error} ({REMEDY})"))?;
    ensure!(matches!(url.scheme(), "http" | "https"), "--upload must be http or https ({REMEDY})");
    ensure!(
        url.username().is_empty() && url.password().is_none(),
        "--upload holds a login, which other users of this machine could see (use {HOW_TO_LOG_IN})"
    );
    ensure!(url.query().or(url.fragment()).is_none(), "--upload cannot have a ? or a # ({REMEDY})");
    Ok(url)
}

fn login_from_environment() -> Result<Option<Login>> {
    // A Secret made with `echo` ends in a newline.
    let read =
        |name| match env::var(name) {
            Ok(value) => Ok(Some(value.trim_end_matches(['\r', '\n']).to_owned())
                .filter(|value| !value.is_empty())),
            Err(VarError::NotPresent) => Ok(None),
            Err(VarError::NotUnicode(_)) => Err(anyhow!("{name} is not UTF-8 (set it again)")),
        };
    match (read(USER)?, read(PASSWORD)?) {
        (None, None) => Ok(None),
        (Some(user), _) if user.contains(':') => {
            bail!("{USER} has a colon, which basic auth forbids (put the password in {PASSWORD})")
        }
        (Some(user), Some(password)) => Ok(Some(Login { user, password })),
        _ => bail!("only one of {USER} and {PASSWORD} is set (set both, or neither)"),
    }
}

fn login_from_file(path: &Path) -> Result<Login> {
    // The path is not quoted until it is known to be one: it may be the login itself.
    let file = credentials::read(path).map_err(|cause| {
        anyhow!("cannot read --upload-auth-file: {cause} (pass the path of a file)")
    })?;
    login_in(&file).with_context(|| format!("cannot use --upload-auth-file {path:?}"))
}

fn login_in(file: &[u8]) -> Result<Login> {
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(file);
    ensure!(!is_malformed, "it is not UTF-8 (save it as that)");
    let lines = text.split(['\r', '\n']).map(str::trim);
    let lines: Vec<_> = lines.filter(|line| !line.is_empty() && !line.starts_with('#')).collect();
    let login = if let [line] = lines[..] { line.split_once(':') } else { None };
    let (user, password) = login.context("it must have one line, USER:PASSWORD")?;
    Ok(Login { user: user.trim().into(), password: password.trim().into() })
}

fn authorities(path: &Path) -> Result<Vec<Certificate>> {
    let unusable = || format!("cannot use --upload-ca {path:?}");
    let file = credentials::read(path).with_context(unusable)?;
    let found = credentials::certificates(&file).with_context(unusable)?;
    found.iter().map(|der| Certificate::from_der(der).with_context(unusable)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// However an editor saved the file, the login is the same, and a password may hold colons.
    #[test]
    fn auth_file_is_read_as_people_save_it() {
        for file in
            ["ci:a:b c", "\u{feff}ci:a:b c\r\n", "# Nexus\r\r ci : a:b c \r", "\nci:a:b c\n\n"]
        {
            let Login { user, password } = login_in(file.as_bytes()).unwrap();
            assert_eq!((&*user, &*password), ("ci", "a:b c"));
        }
        for file in [&b""[..], b"ci\nsecret", b"a:secret\nb:secret", b"ci:secret\xe9"] {
            assert!(!login_in(file).unwrap_err().to_string().contains("secret"));
        }
    }
}
