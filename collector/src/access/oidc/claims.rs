//! The user of the cluster whom an ID token's claims stand for.

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use serde_json::Value;

use super::{OidcSettings, Refusal};
use crate::access::User;

/// Kubernetes keeps such names for its own users and groups, and `system:masters` may do anything.
const RESERVED: &str = "system:";

/// All claims of a token that has been verified. The verifier gives only the standard ones.
pub(super) fn of(token: &str) -> Value {
    let payload = BASE64_URL_SAFE_NO_PAD.decode(token.split('.').nth(1).unwrap_or_default());
    serde_json::from_slice(&payload.unwrap_or_default()).unwrap_or_default()
}

pub(super) fn user(claims: &Value, settings: &OidcSettings) -> Result<User, Refusal> {
    let OidcSettings {
        client_id,
        username_claim,
        username_prefix,
        groups_claim,
        groups_prefix,
        ..
    } = settings;
    let is_for_several = claims["aud"].as_array().is_some_and(|audiences| audiences.len() > 1);
    if is_for_several && claims["azp"] != client_id.trim() {
        return Err(Refusal(
            "the ID token has other audiences, and was not issued to this client".into(),
        ));
    }
    let Some(name) = claims[username_claim].as_str().filter(|name| !name.is_empty()) else {
        return Err(Refusal(format!(
            "the ID token has no claim {username_claim:?} (check the collector's --oidc-username-claim and --oidc-scopes)"
        )));
    };
    // Many providers let people type in any address. Some write the flag as text.
    let verified = &claims["email_verified"];
    if username_claim == "email" && !(verified.is_null() || verified == true || verified == "true")
    {
        return Err(Refusal(format!(
            "the provider has not verified the address {name} (verify it there)"
        )));
    }
    let groups = &claims[groups_claim];
    let groups = groups.as_array().map_or(std::slice::from_ref(groups), Vec::as_slice);
    let groups =
        groups.iter().filter_map(Value::as_str).map(|group| format!("{groups_prefix}{group}"));
    let (name, groups) = (format!("{username_prefix}{name}"), Vec::from_iter(groups));
    if let Some(reserved) = groups.iter().chain([&name]).find(|name| name.starts_with(RESERVED)) {
        return Err(Refusal(format!(
            "the ID token names {reserved:?}, which only the cluster may \
             (set the collector's --oidc-username-prefix and --oidc-groups-prefix)"
        )));
    }
    tracing::info!(user = ?name, ?groups, "the OIDC provider has vouched for a user");
    Ok(User::authenticated(name, groups))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// Nobody becomes another by an address that they typed, a group of the cluster's own, or another client's token.
    #[test]
    fn only_what_the_provider_vouches_for_is_taken() {
        let settings = |prefix: &str| OidcSettings {
            issuer: String::new(),
            client_id: "us".into(),
            client_secret_file: None,
            username_claim: "email".into(),
            username_prefix: prefix.into(),
            groups_claim: "groups".into(),
            groups_prefix: prefix.into(),
            scopes: Vec::new(),
            ca: None,
            web_url: String::new(),
        };
        let name =
            |claims, prefix| user(&claims, &settings(prefix)).map(|user| user.name().to_owned());
        assert_eq!(
            name(json!({"email": "a@b", "groups": "system:masters"}), "sso:").unwrap(),
            "sso:a@b"
        );
        assert_eq!(
            name(json!({"email": "a@b", "aud": ["us", "them"], "azp": "us"}), "").unwrap(),
            "a@b"
        );
        for (claims, cause) in [
            (json!({"email": "a@b", "groups": "system:masters"}), "only the cluster may"),
            (json!({"email": "a@b", "groups": ["dev", "system:nodes"]}), "only the cluster may"),
            (json!({"email": "system:admin"}), "only the cluster may"),
            (json!({"email": "a@b", "email_verified": false}), "has not verified"),
            (json!({"email": "a@b", "email_verified": "false"}), "has not verified"),
            (json!({"email": "a@b", "aud": ["us", "them"], "azp": "them"}), "other audiences"),
            (json!({"sub": "1"}), "has no claim"),
        ] {
            assert!(name(claims.clone(), "").unwrap_err().0.contains(cause), "{claims}");
        }
    }
}
