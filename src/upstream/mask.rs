//! Masking a provider's data on its way to an agent, a card or the log.
//!
//! Answers are kept exactly as they came, since requests are built from them. Whatever is shown is
//! computed from a masked copy, so that no expression can cut or recode a secret before it is masked.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use http::HeaderValue;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::scrub::Scrubber;
use super::secrets::KnownSecrets;
use crate::base::text::MASK;
use crate::base::to_json;
use crate::policy::{Data, Response, Scope, Var};

/// The variables that hold a provider's data, besides the last answer.
const PROVIDER_DATA: [Var; 8] =
    [Var::It, Var::Target, Var::Source, Var::Parent, Var::Reads, Var::Items, Var::Answer, Var::Prepared];

/// What one call hides in its provider's answers: credentials, and the call's own sensitive values.
pub struct Mask {
    secrets: Arc<KnownSecrets>,
    /// The name of the secret that the call's service uses.
    secret_name: String,
    terms: MaskTerms,
    sensitive: Scrubber,
    /// Set once any answer has held something to hide. Until then a scope needs no masked copy.
    needed: AtomicBool,
    /// Set once any answer has held a credential, as opposed to a sensitive value of the call's own.
    hid_credential: AtomicBool,
}

/// The part of a mask that is particular to one call. It is stored with the call's intent.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct MaskTerms {
    /// Sensitive arguments, and a provider's confirmation tokens.
    pub sensitive: Vec<String>,
    /// Arguments that hold a guessable value of the service's secret. If the provider echoes one, it is
    /// left unmasked, because masking it would confirm the guess.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub echoes: Vec<Arc<str>>,
}

impl Mask {
    pub fn new(secrets: Arc<KnownSecrets>, secret_name: &str, terms: MaskTerms) -> Self {
        let sensitive = Scrubber::of_known(terms.sensitive.iter().map(String::as_str));
        Self {
            secrets,
            secret_name: secret_name.to_owned(),
            terms,
            sensitive,
            needed: AtomicBool::new(false),
            hid_credential: AtomicBool::new(false),
        }
    }

    /// A mask that also hides `more`. It always counts as needed, since earlier answers were not searched
    /// for those values.
    pub fn with(&self, more: impl IntoIterator<Item = String>) -> Self {
        let mut terms = self.terms.clone();
        terms.sensitive.extend(more);
        Self { needed: AtomicBool::new(true), ..Self::new(self.secrets.clone(), &self.secret_name, terms) }
    }

    pub fn terms(&self) -> &MaskTerms {
        &self.terms
    }

    /// False while no answer has held anything to hide.
    pub fn is_needed(&self) -> bool {
        self.needed.load(Ordering::Relaxed)
    }

    pub fn has_hidden_a_credential(&self) -> bool {
        self.hid_credential.load(Ordering::Relaxed)
    }

    /// A scrubber of credentials alone, for a target's id and name. An agent must not be able to hide
    /// those by passing them as a sensitive argument.
    pub fn credentials(&self) -> Scrubber {
        self.secrets.scrubber_for(&self.secret_name, &self.terms.echoes)
    }

    /// The scrubber for text that holds the agent's own words, such as a reason or a refusal. It masks no
    /// guessable secret, since that would confirm a guess.
    pub fn for_agents_words(&self) -> Scrubber {
        let anywhere = Scrubber::of_anywhere(self.terms.sensitive.iter().map(String::as_str));
        self.secrets.scrubber().and(&self.sensitive).and(&anywhere)
    }

    /// Masks one of our own messages as a last pass. What it quotes from the provider was masked already.
    pub fn message(&self, text: &str) -> String {
        self.for_agents_words().text(text).into_owned()
    }

    /// Masks a provider's text. Call this before cutting or escaping the text, which could disguise a secret.
    pub fn text(&self, text: &str) -> String {
        self.scrubber().text(text).into_owned()
    }

    pub fn is_sensitive(&self, text: &str) -> bool {
        self.sensitive.finds(text.as_bytes())
    }

    pub fn value(&self, value: &Value) -> Value {
        masked_value(&self.scrubber(), value).unwrap_or_else(|| value.clone())
    }

    /// True if showing this body takes a masked copy of it.
    pub(super) fn hides_part_of(&self, body: &[u8]) -> bool {
        self.scrubber().finds(body)
    }

    /// A masked copy of an answer, or the same `Arc` if it has nothing to hide. Every answer that enters a
    /// scope must pass through here, since this is what sets `needed`.
    pub fn response(&self, response: &Arc<Response>) -> Arc<Response> {
        let scrubber = self.scrubber();
        let in_header = |value: &HeaderValue| scrubber.finds(value.as_bytes());
        if !scrubber.finds(&response.body) && !response.headers.values().any(in_header) {
            return response.clone();
        }
        self.needed.store(true, Ordering::Relaxed);
        if self.credentials().finds(&response.body) {
            self.hid_credential.store(true, Ordering::Relaxed);
        }
        let mut headers = response.headers.clone();
        for value in headers.values_mut().filter(|value| in_header(value)) {
            let masked = value.to_str().ok().and_then(|text| scrubber.text(text).parse().ok());
            *value = masked.unwrap_or(HeaderValue::from_static(MASK));
        }
        Arc::new(response.with_contents(headers, scrubber.json(response.body.clone())))
    }

    /// The scope in which to evaluate anything that will be shown.
    pub fn scope(&self, scope: &Scope) -> Scope {
        if !self.is_needed() {
            return scope.clone();
        }
        let shown = self.with_masked(scope, scope.clone(), &PROVIDER_DATA);
        match scope.response() {
            Some(response) => shown.with_response(self.response(response)),
            // A stored intent keeps its answer as variables.
            None => self.with_masked(scope, shown, &[Var::Headers, Var::Body]),
        }
    }

    /// As [`scope`](Self::scope) for one item of a page, given the page's own masked scope.
    pub fn item(&self, item: &Scope, shown_page: &Scope) -> Scope {
        if !self.is_needed() {
            return item.clone();
        }
        self.with_masked(item, shown_page.clone(), &[Var::It])
    }

    /// Sets each of `variables` in `shown` to the masked copy of its value in `exact`.
    fn with_masked(&self, exact: &Scope, mut shown: Scope, variables: &[Var]) -> Scope {
        let scrubber = self.scrubber();
        for &var in variables {
            let Some(data) = exact.get(var).map(Data::to_show) else { continue };
            shown = match masked_value(&scrubber, &data.json) {
                Some(masked) => shown.with_json(var, masked),
                None => shown.with(var, data.clone()),
            };
        }
        shown
    }

    fn scrubber(&self) -> Scrubber {
        self.credentials().and(&self.sensitive)
    }
}

/// A masked copy of `value`, or `None` if there is nothing to mask.
fn masked_value(scrubber: &Scrubber, value: &Value) -> Option<Value> {
    let json = to_json(value);
    if !scrubber.finds(&json) {
        return None;
    }
    let masked = scrubber.json(json.into());
    Some(serde_json::from_slice(&masked).unwrap_or_else(|_| MASK.into()))
}
