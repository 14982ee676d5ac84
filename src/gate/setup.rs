//! What the vault and the policies say right now. A call uses one snapshot throughout.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::Ordering;

use ifmatch_vault::{Contents, Digest, Key, Secret, SessionMode};
use jiff::Timestamp;
use serde_json::json;

use super::Gate;
use super::visit::Load;
use crate::audit::{Copied, Record, Subject};
use crate::ledger::LedgerError;
use crate::policy::{self, Catalog, Grant, Scheme, Service, allows};
use crate::upstream::{Provider, Scrubber, SetupError, Slots};

pub(super) struct Setup {
    pub contents: Arc<Contents>,
    /// By token hash.
    pub agents: HashMap<Digest, Arc<Agent>>,
    pub approvers: HashMap<Digest, Approver>,
    pub approver_identities: Arc<HashSet<Digest>>,
    pub offers: BTreeMap<String, Arc<Offer>>,
}

pub(super) struct Agent {
    pub name: String,
    pub identity: Digest,
    pub sessions: SessionMode,
    pub allow: Vec<String>,
    /// What `allow` covers.
    pub offers: BTreeMap<String, Arc<Offer>>,
    /// By service.
    pub shares: BTreeMap<String, Slots>,
    pub load: Arc<Load>,
}

/// A person whom the vault names as an approver. Only the gate makes one.
#[derive(Clone, Debug)]
pub struct Approver {
    pub(super) name: String,
    pub(super) identity: Digest,
    allow: Arc<[String]>,
}

/// An operation, and the provider that serves it or the reason why none can.
pub struct Offer {
    pub action: Arc<policy::Action>,
    pub service: Arc<Service>,
    pub(super) provider: Result<Arc<Provider>, SetupError>,
    /// What a card binds. It stays while a secret's outside source is down.
    pub(super) binding: Option<Digest>,
}

impl Setup {
    pub fn empty(root: &Key) -> Self {
        let mut contents = Contents::generate();
        contents.root_key = root.clone();
        let (agents, approvers, approver_identities, offers) = Default::default();
        Self { contents: Arc::new(contents), agents, approvers, approver_identities, offers }
    }
}

impl Approver {
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Their token's hash: someone added again under the same name has another.
    pub fn identity(&self) -> Digest {
        self.identity
    }

    pub fn may_approve(&self, operation: &str) -> bool {
        allows(&self.allow, operation)
    }
}

impl Offer {
    /// Why its calls are refused as `unavailable`, if they are.
    pub fn problem(&self) -> Option<&SetupError> {
        self.provider.as_ref().err()
    }
}

impl Gate {
    /// Puts new vault contents and policies into effect, and ends the sessions of agents that are gone.
    pub async fn reconfigure(&self, contents: Contents, catalog: Catalog) -> Result<(), LedgerError> {
        // A secret that no policy uses is masked too, unless it would mask words.
        for (name, secret) in &contents.secrets {
            let value = Some(secret.value.expose_secret());
            self.shared
                .scrubber
                .learn(name, value.filter(|value| value.len() >= Scrubber::SHORTEST_DISTINCT));
        }
        self.copy_edits(&contents);
        let offers = self.offers_for(&contents, &catalog);
        let share = |service: &Arc<Service>| (service.name.clone(), Slots::of_agent(self.limits()));
        let agent = |(name, agent): (&String, &ifmatch_vault::Agent)| {
            let offers = offers.iter().filter(|(operation, _)| allows(&agent.allow, operation));
            let offers = offers.map(|(operation, offer)| (operation.clone(), offer.clone())).collect();
            let identity = agent.token_hash;
            (
                identity,
                Arc::new(Agent {
                    name: name.clone(),
                    identity,
                    sessions: agent.sessions,
                    allow: agent.allow.clone(),
                    offers,
                    shares: catalog.services.iter().map(share).collect(),
                    load: self
                        .setup
                        .load()
                        .agents
                        .get(&identity)
                        .map(|was| was.load.clone())
                        .unwrap_or_default(),
                }),
            )
        };
        let approver = |(name, approver): (&String, &ifmatch_vault::Approver)| {
            (
                approver.token_hash,
                Approver {
                    name: name.clone(),
                    identity: approver.token_hash,
                    allow: approver.allow.as_slice().into(),
                },
            )
        };
        let agents = contents.agents.iter().map(agent).collect();
        let approvers: HashMap<_, _> = contents.approvers.iter().map(approver).collect();
        let approver_identities = Arc::new(approvers.keys().copied().collect());
        self.setup.store(Arc::new(Setup {
            agents,
            approvers,
            approver_identities,
            offers,
            contents: Arc::new(contents),
        }));
        self.unpublished_revocations.store(true, Ordering::Relaxed);
        self.publish_revocations().await
    }

    /// Repeated by each sweep until the ledger has them.
    pub(super) async fn publish_revocations(&self) -> Result<(), LedgerError> {
        if !self.unpublished_revocations.swap(false, Ordering::Relaxed) {
            return Ok(());
        }
        let published = self.ledger.revoke(self.contents().revoked.iter().copied().collect()).await;
        published.inspect_err(|_| self.unpublished_revocations.store(true, Ordering::Relaxed))
    }

    /// The vault as it was last read.
    pub fn contents(&self) -> Arc<Contents> {
        self.setup.load().contents.clone()
    }

    /// Every loaded operation, in order of name.
    pub fn offers(&self) -> Vec<Arc<Offer>> {
        self.setup.load().offers.values().cloned().collect()
    }

    pub fn approver(&self, token: &str) -> Option<Approver> {
        let approver = self.approver_by_identity(&Digest::of(token));
        if approver.is_none() {
            self.count_failed_sign_in();
        }
        approver
    }

    pub fn count_failed_sign_in(&self) {
        self.throttle.count("operator_unauthenticated", None);
    }

    /// For a face that has proven who someone is by other means, such as a passkey.
    pub fn approver_by_identity(&self, identity: &Digest) -> Option<Approver> {
        self.setup.load().approvers.get(identity).filter(|_| !self.ledger.is_revoked(identity)).cloned()
    }

    pub(super) fn current_binding(&self, operation: &str) -> Option<Digest> {
        self.setup.load().offers.get(operation)?.binding
    }

    fn offers_for(&self, contents: &Contents, catalog: &Catalog) -> BTreeMap<String, Arc<Offer>> {
        let before = self.setup.load();
        let mut offers = BTreeMap::new();
        for service in &catalog.services {
            // An unchanged service keeps its connections and its derived tokens.
            let secret = contents.secrets.get(&service.auth.secret);
            let binding = secret.map(|secret| Provider::binding_of(service, secret));
            let value = |secret: Option<&Secret>| {
                secret
                    .filter(|secret| secret.source.is_some())
                    .map(|secret| Digest::of(secret.value.expose_secret()))
            };
            let rotated = value(secret) != value(before.contents.secrets.get(&service.auth.secret));
            let mut providers = before.offers.values().filter_map(|offer| offer.provider.as_ref().ok());
            let provider = match providers.find(|provider| Some(provider.binding) == binding && !rotated) {
                Some(provider) => Ok(provider.clone()),
                None if rotates(service) && self.ledger.is_shared() => Err(SetupError::SharedRotation),
                None => Provider::new(service.clone(), secret, self.shared.clone()).map(Arc::new),
            };
            if let Err(error) = &provider {
                tracing::warn!("the service `{}` cannot be used: {error}", service.name);
            }
            if !before.offers.values().any(|offer| offer.service.digest == service.digest) {
                self.audit("policy_loaded", json!({ "service": service.name, "digest": service.digest, "text": service.source.policy.text }));
            }
            for action in &service.actions {
                offers.insert(
                    action.name.clone(),
                    Arc::new(Offer {
                        action: action.clone(),
                        service: service.clone(),
                        provider: provider.clone(),
                        binding,
                    }),
                );
            }
        }
        offers
    }

    fn copy_edits(&self, contents: &Contents) {
        let copied = self.log.copied().vault;
        for edit in contents.edits().iter().filter(|edit| edit.revision > copied) {
            let time = Timestamp::from_millisecond(edit.revision as i64).unwrap_or_default();
            let record = Record::new(&edit.event, time, Subject::default(), edit.details.as_object());
            self.log.append_copy(&record, Copied { ledger: 0, vault: edit.revision });
        }
    }
}

/// Using a refresh token may replace it, and each replica has only its own copy of the vault.
fn rotates(service: &Service) -> bool {
    matches!(&service.auth.scheme, Scheme::OAuth2(flow) if flow.grant == Grant::RefreshToken)
}
