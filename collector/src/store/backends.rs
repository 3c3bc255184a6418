//! Where a store keeps its objects and its catalog, if not in the data directory.

use std::fmt;

use url::Url;

use super::{Result, StoreError};

/// By default, both parts of the store are in the data directory.
#[derive(Clone, Default)]
pub struct Backends {
    pub(super) objects: Option<Url>,
    /// May hold a password.
    pub(super) catalog: Option<Url>,
    /// For the object store's client, over those in the environment.
    pub(super) settings: Vec<(String, String)>,
}

impl Backends {
    /// Takes the values of `--object-store` and `--catalog`. No error quotes either.
    pub fn new(object_store: Option<&str>, catalog: Option<&str>) -> Result<Self> {
        let refuse = |flag| move |problem| StoreError::Flag { flag, problem };
        let objects = object_store.map(objects_url).transpose().map_err(refuse("object-store"))?;
        let catalog = catalog.map(catalog_url).transpose().map_err(refuse("catalog"))?;
        if catalog.is_some() && objects.is_none() {
            return Err(refuse("catalog")(
                "needs --object-store, as other collectors could not read this one's directory \
                 (pass a bucket, or file:///PATH for a directory that they all share)",
            ));
        }
        Ok(Self { objects, catalog, settings: Vec::new() })
    }

    /// Real servers, for tests.
    #[cfg(test)]
    pub(crate) fn of(postgres: &pilotlight_rig::Postgres, s3: &pilotlight_rig::S3) -> Self {
        let backends = Self::new(Some(&s3.url()), Some(&postgres.url())).unwrap();
        Self { settings: s3.environment(), ..backends }
    }

    /// The object store's URL, which holds no secret.
    pub fn object_store(&self) -> Option<&str> {
        self.objects.as_ref().map(Url::as_str)
    }
}

impl fmt::Debug for Backends {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let catalog = self.catalog.as_ref().map(without_secrets);
        let mut fields = f.debug_struct("Backends");
        fields.field("objects", &self.object_store()).field("catalog", &catalog).finish()
    }
}

/// The server and the database.
pub(super) fn without_secrets(catalog: &Url) -> String {
    format!("postgres://{}", &catalog[url::Position::BeforeHost..url::Position::AfterPath])
}

fn objects_url(text: &str) -> Result<Url, &'static str> {
    const FORMS: &str = "is not the URL of a bucket or a directory \
        (write s3://BUCKET/PREFIX, gs://BUCKET/PREFIX, az://CONTAINER/PREFIX or file:///PATH)";
    let url = Url::parse(text.trim()).map_err(|_| FORMS)?;
    let extras = [url.password(), url.query(), url.fragment()];
    match (url.scheme(), url.has_host()) {
        ("s3" | "gs" | "az", true) | ("file", false) => {
            let plain = url.username().is_empty() && url.port().is_none();
            (plain && extras.iter().all(Option::is_none)).then_some(url).ok_or(
                "takes only a bucket and a prefix (give credentials and the endpoint in the \
                 environment, like AWS_ACCESS_KEY_ID and AWS_ENDPOINT)",
            )
        }
        _ => Err(FORMS),
    }
}

fn catalog_url(text: &str) -> Result<Url, &'static str> {
    const FORM: &str = "is not a PostgreSQL URL (write postgres://USER:PASSWORD@HOST:PORT/DATABASE, \
        with any of /?#@ in the password percent-encoded)";
    let mut url = Url::parse(text.trim()).map_err(|_| FORM)?;
    // An unescaped password ends the host early, and its rest would be shown as the database.
    let spilled = url.path().contains('@')
        || url.fragment().is_some()
        || url.query_pairs().any(|(name, _)| name.contains('@'));
    if spilled || !matches!(url.scheme(), "postgres" | "postgresql") || !url.has_authority() {
        return Err(FORM);
    }
    // The driver would log it, as a parameter that it does not know.
    if url.query_pairs().any(|(name, _)| name == "sslpassword") {
        return Err("cannot use sslpassword (pass a key that is not encrypted as sslkey)");
    }
    if !url.query_pairs().any(|(name, _)| name == "application_name") {
        url.query_pairs_mut().append_pair("application_name", "pilotlight");
    }
    Ok(url)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Whether a URL is taken or refused, its secret is in nothing that can be printed.
    #[test]
    fn secrets_are_never_shown() {
        let bucket = Some(" S3://bucket/a/b\r\n");
        for good in ["postgres://u:hunter2@db/p", "postgresql://db:5/p?password=hunter2\n"] {
            let shown = format!("{:?}", Backends::new(bucket, Some(good)).unwrap());
            assert!(shown.contains("s3://bucket/a/b") && !shown.contains("hunter2"), "{shown}");
        }
        for (objects, catalog) in [
            (bucket, Some("postgres://u:1/hunter2@db/p")),
            (bucket, Some("postgres://u:1?hunter2@db/p")),
            (bucket, Some("postgres://u:hunter2#@db/p")),
            (bucket, Some("mysql://u:hunter2@db/p")),
            (bucket, Some("host=db password=hunter2")),
            (None, Some("postgres://u:hunter2@db/p")),
            (Some("s3://key:hunter2@bucket"), None),
            (Some("az://container?sig=hunter2"), None),
            (Some("/var/hunter2"), None),
        ] {
            let error = Backends::new(objects, catalog).unwrap_err();
            assert!(!format!("{error} {error:?}").contains("hunter2"), "{error}");
        }
    }
}
