//! The flags by which the web page logs people in with OpenID Connect.

use std::path::PathBuf;

use pilotlight_collector::OidcSettings;

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Logging in to the web page by OIDC")]
pub(super) struct OidcFlags {
    /// The provider's issuer URL
    #[arg(long, env = "PILOTLIGHT_OIDC_ISSUER", value_name = "URL", requires_all = ["oidc_client_id", "web_url", "kubernetes_auth"])]
    oidc_issuer: Option<String>,
    /// The collector's client ID there
    #[arg(long, env = "PILOTLIGHT_OIDC_CLIENT_ID", value_name = "ID", requires = "oidc_issuer")]
    oidc_client_id: Option<String>,
    /// A file with the client's secret [default: none, for a public client]
    #[arg(
        long,
        env = "PILOTLIGHT_OIDC_CLIENT_SECRET_FILE",
        value_name = "FILE",
        requires = "oidc_issuer",
        hide_env_values = true
    )]
    oidc_client_secret_file: Option<PathBuf>,
    /// The claim that names the user, as in RoleBindings
    #[arg(
        long,
        env = "PILOTLIGHT_OIDC_USERNAME_CLAIM",
        value_name = "CLAIM",
        default_value = "email"
    )]
    oidc_username_claim: String,
    /// What RoleBindings have before that name
    #[arg(long, env = "PILOTLIGHT_OIDC_USERNAME_PREFIX", value_name = "TEXT")]
    oidc_username_prefix: Option<String>,
    /// The claim that lists the user's groups
    #[arg(
        long,
        env = "PILOTLIGHT_OIDC_GROUPS_CLAIM",
        value_name = "CLAIM",
        default_value = "groups"
    )]
    oidc_groups_claim: String,
    /// What RoleBindings have before a group's name
    #[arg(long, env = "PILOTLIGHT_OIDC_GROUPS_PREFIX", value_name = "TEXT")]
    oidc_groups_prefix: Option<String>,
    /// Scopes to ask for beside openid, with commas between them
    #[arg(
        long,
        env = "PILOTLIGHT_OIDC_SCOPES",
        value_name = "SCOPES",
        value_delimiter = ',',
        default_value = "email,profile"
    )]
    oidc_scopes: Vec<String>,
    /// The PEM certificate of the provider's CA [default: the system's]
    #[arg(long, env = "PILOTLIGHT_OIDC_CA", value_name = "FILE", requires = "oidc_issuer")]
    oidc_ca: Option<PathBuf>,
}

impl OidcFlags {
    /// `None` if no provider is named.
    pub(super) fn settings(self, web_url: Option<String>) -> Option<OidcSettings> {
        // The API server's flag takes `-` for none, and people will copy its value.
        let username_prefix = self.oidc_username_prefix.filter(|prefix| prefix != "-");
        Some(OidcSettings {
            issuer: self.oidc_issuer?,
            client_id: self.oidc_client_id?,
            client_secret_file: self.oidc_client_secret_file,
            username_claim: self.oidc_username_claim,
            username_prefix: username_prefix.unwrap_or_default(),
            groups_claim: self.oidc_groups_claim,
            groups_prefix: self.oidc_groups_prefix.unwrap_or_default(),
            scopes: self.oidc_scopes,
            ca: self.oidc_ca,
            web_url: web_url?,
        })
    }
}
