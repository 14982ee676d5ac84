//! Which secret a service uses, and how it is presented. A policy only names the secret:
//! the vault decides where it may go.

use super::cursor::{Cursor, Fields};
use super::grammar;
use super::names::Names;
use super::origin::Url;
use super::scope::Var;
use super::template::Text;

#[derive(Debug)]
pub struct Auth {
    pub secret: String,
    pub scheme: Scheme,
}

#[derive(Debug)]
pub enum Scheme {
    Bearer,
    Basic { username: Option<String> },
    Headers(Vec<(String, Text)>),
    OAuth2(OAuthFlow),
    AwsSigV4 { region: String, signing_name: String },
    GithubApp { app_id: String, installation_id: u64 },
    ClientCertificate,
}

#[derive(Clone, Debug)]
pub struct OAuthFlow {
    pub token_url: Url,
    pub grant: Grant,
    pub client_in_form: bool,
    pub form: Vec<(String, String)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Grant {
    ClientCredentials,
    RefreshToken,
}

type Loader = fn(&Fields<'_>, &Names, bool) -> Option<Scheme>;

/// Each type, the keys that belong to it, and how to read them.
const SCHEMES: &[(&str, (&[&str], Loader))] = &[
    ("bearer", (&[], |_, _, _| Some(Scheme::Bearer))),
    (
        "basic",
        (&["username"], |fields, names, _| {
            Some(Scheme::Basic { username: fields.get("username").and_then(|at| at.constant_text(names)) })
        }),
    ),
    ("headers", (&["headers"], headers)),
    ("oauth2", (&["token_url", "grant", "client_auth", "form"], oauth2)),
    ("aws-sigv4", (&["region", "signing_name"], aws_sigv4)),
    ("github-app", (&["app_id", "installation_id"], github_app)),
    ("client-certificate", (&[], |_, _, _| Some(Scheme::ClientCertificate))),
];

impl Auth {
    pub(super) fn load(at: &Cursor<'_>, names: &Names, plain_http: bool) -> Option<Self> {
        let fields = at.fields(&grammar::AUTH)?;
        let secret = fields.need("secret").and_then(|at| at.text());
        let (own_keys, load) = fields.need("type")?.word(SCHEMES)?;
        for key in SCHEMES.iter().flat_map(|(_, (keys, _))| keys.iter()).filter(|key| !own_keys.contains(key))
        {
            fields.get(key).and_then(|at| {
                at.key_error::<()>(format!("`{key}` belongs to another `type` of auth; remove it"))
            });
        }
        Some(Self { scheme: load(&fields, names, plain_http)?, secret: secret?.to_owned() })
    }
}

fn headers(fields: &Fields<'_>, names: &Names, _: bool) -> Option<Scheme> {
    let at = fields.need("headers")?;
    let headers =
        at.each_entry(|name, at| at.header_name(name).and(at.text_template(&names.with(&[Var::Secret]))))?;
    if !headers.iter().any(|(_, value)| value.uses().has(Var::Secret)) {
        return at.error("no header uses `${secret}`; a credential belongs in the vault, not in a policy");
    }
    Some(Scheme::Headers(headers))
}

fn oauth2(fields: &Fields<'_>, names: &Names, plain_http: bool) -> Option<Scheme> {
    let token_url = fields.need("token_url").and_then(|at| at.url(names, plain_http));
    let client_in_form = fields
        .get("client_auth")
        .and_then(|at| at.word(&[("basic", false), ("form", true)]))
        .unwrap_or(false);
    let form = fields
        .get("form")
        .and_then(|at| at.each_entry(|_, value| value.constant_text(names)))
        .unwrap_or_default();
    let grant = fields
        .need("grant")?
        .word(&[("client_credentials", Grant::ClientCredentials), ("refresh_token", Grant::RefreshToken)])?;
    Some(Scheme::OAuth2(OAuthFlow { token_url: token_url?, grant, client_in_form, form }))
}

fn aws_sigv4(fields: &Fields<'_>, names: &Names, _: bool) -> Option<Scheme> {
    let [region, signing_name] = ["region", "signing_name"].map(|key| fields.need(key)?.constant_text(names));
    Some(Scheme::AwsSigV4 { region: region?, signing_name: signing_name? })
}

fn github_app(fields: &Fields<'_>, names: &Names, _: bool) -> Option<Scheme> {
    let app_id = fields.need("app_id").and_then(|at| at.constant_text(names));
    let at = fields.need("installation_id")?;
    let installation_id =
        at.constant_text(names)?.parse().ok().or_else(|| at.error("expected the installation's number"))?;
    Some(Scheme::GithubApp { app_id: app_id?, installation_id })
}
