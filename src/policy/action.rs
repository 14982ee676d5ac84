//! Actions: what an agent may propose, and what approval each needs.

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::adapter::Adapter;
use super::change::Change;
use super::cursor::{Cursor, DAY, Fields};
use super::expr::{EvalError, Expr};
use super::grammar;
use super::names::{Names, UseRecord};
use super::parts::Parts;
use super::read::{Consumer, Paging, Read};
use super::request::Defaults;
use super::resource::{Resource, Resources};
use super::scope::{Scope, Var};
use super::sendable::ReadTemplate;
use super::signature::{Signature, TargetArgs};
use super::subject::Subject;
use super::template::Template;
use super::used::Used;

const MAX_EXPIRES_IN: Duration = Duration::from_secs(12 * 60 * 60);

#[derive(Debug)]
pub struct Action {
    /// The operation's full name, `service.action`.
    pub name: String,
    pub description: String,
    pub signature: Signature,
    pub approval: Approval,
    pub adapter: Option<Adapter>,
    pub result: Option<Template>,
    pub kind: Kind,
}

#[derive(Debug)]
pub enum Kind {
    Read(Box<Read>),
    Get(Box<Get>),
    Select(Box<Select>),
    Change(Box<Change>),
}

#[derive(Debug)]
pub struct Get {
    pub resource: Arc<Resource>,
    pub args: TargetArgs,
    pub reads: Vec<(String, Read)>,
    pub stream: Option<ReadTemplate>,
    /// How long the provider may send nothing of the stream, in place of the limit `idle_seconds`.
    pub may_idle: Option<Duration>,
}

#[derive(Debug)]
pub struct Select {
    pub resource: Arc<Resource>,
    pub filter: Expr,
    pub narrow: Parts,
}

#[derive(Debug)]
pub struct Approval {
    rule: Rule,
    /// The least strict mode that a computed rule may give.
    floor: Mode,
    /// How many different people must approve, if the mode is `person`.
    pub people: usize,
    pub passkey: bool,
    pub owner_may_approve: bool,
    pub expires_in: Duration,
}

#[derive(Debug)]
enum Rule {
    Fixed(Mode),
    Computed(Expr),
}

/// Who must approve. Modes are ordered from the least strict to the strictest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Mode {
    None,
    Caller,
    Person,
}

#[derive(Clone, Copy, Debug)]
pub struct Budget {
    pub targets: usize,
    pub per: Duration,
}

/// The parts of a service that loading each of its actions needs.
pub(super) struct Context<'a> {
    pub service: &'a str,
    pub names: &'a Names,
    pub defaults: &'a Arc<Defaults>,
    pub resources: Resources<'a>,
    pub read_approval: Mode,
    pub expires_in: Duration,
}

/// An action's kind, with the names that its `approval` and its `result` may use.
struct LoadedKind {
    /// `None` if loading it reported an error.
    kind: Option<Kind>,
    approval_names: Names,
    result_names: Names,
}

impl Action {
    /// What is used of the answer to `change`, which is this action's. Returns `None` if all of it may be.
    pub fn use_of_answer(&self, change: &Change) -> Option<Arc<Used>> {
        if change.keeps_answer()
            || change.prepare.as_ref().is_some_and(|prepare| prepare.token.is_some())
            || self.result.as_ref().is_some_and(|result| result.uses().has(Var::Body))
        {
            return None;
        }
        let mut used = Used::default();
        change.request.add_use_of_answer(&mut used);
        Some(Arc::new(used))
    }

    pub(super) fn load<'a>(name: &str, at: &Cursor<'a>, context: &mut Context<'a>) -> Option<Self> {
        let kinds = [
            ("target", &grammar::CHANGE),
            ("create", &grammar::CREATE),
            ("read", &grammar::READ_ACTION),
            ("get", &grammar::GET_ACTION),
            ("select", &grammar::SELECT_ACTION),
        ];
        let entries = at.entries()?;
        let Some((key, section)) =
            kinds.into_iter().find(|(key, _)| entries.iter().any(|(name, _)| name == key))
        else {
            return at.error("an action must state one of `read`, `get`, `select`, `target` or `create`");
        };
        let fields = at.fields(section)?;
        let kind_at = fields.get(key)?;
        let description = fields.text("description").unwrap_or_default();
        let mut signature = Signature::default();
        let resource = if key == "read" { None } else { Some(context.resources.named(&kind_at)?) };
        let target_args = target_args(&fields);
        let is_change = key == "target" || key == "create";
        let mut subject = None;
        if let Some(resource) = &resource {
            signature.add_parents(resource, &kind_at);
            if key == "target" || key == "get" {
                signature.add_target(resource, &target_args, is_change, &kind_at);
            }
            if is_change {
                subject = Subject::load(&fields, resource, &target_args, &mut signature);
            }
        }
        if let Some(params) = fields.get("params") {
            signature.add_params(&params, context.names);
            if !is_change && signature.takes_files() {
                params.error::<()>("only a change takes a `file`");
            }
        }
        let account = resource.as_ref().and_then(|resource| resource.lineage().first().copied());
        let adapter = fields
            .get("adapter")
            .and_then(|at| Adapter::load(&at, context.defaults, account.map(Arc::as_ref)));
        let call_names = context.names.with(&[Var::Now, Var::Agent]).with_args(&signature);
        let ancestors = resource.as_ref().map_or(0, |resource| resource.lineage().len() - 1);
        let parent_names = call_names.with_ancestors(ancestors);
        let target_names = parent_names.with(&[Var::Target, Var::It]);

        let LoadedKind { mut kind, approval_names, result_names } = match (key, resource) {
            _ if is_change => {
                let loaded = subject?.load_change(&fields, &parent_names, context.defaults);
                LoadedKind {
                    kind: loaded.change.map(|change| Kind::Change(Box::new(change))),
                    result_names: loaded.names.with(&[Var::It]).with_response(),
                    approval_names: loaded.approval_names,
                }
            }
            ("get", Some(resource)) => {
                let (reads, names) = Read::load_named(fields.get("reads"), &target_names, context.defaults);
                let stream = fields.get("stream").and_then(|at| {
                    if let Some(result) = fields.get("result") {
                        return result.key_error("the stream is what the agent gets; remove `result`");
                    }
                    ReadTemplate::load(&at.fields(&grammar::REQUEST)?, &names, context.defaults)
                });
                let may_idle =
                    fields.get("may_idle").and_then(|at| fields.need("stream").and(at.duration(DAY)));
                let get = reads.map(|reads| Get { resource, args: target_args, reads, stream, may_idle });
                LoadedKind {
                    kind: get.map(|get| Kind::Get(Box::new(get))),
                    result_names: names.with_response(),
                    approval_names: target_names,
                }
            }
            (_, Some(resource)) => {
                let select = Select::load(&fields, &parent_names, resource);
                LoadedKind {
                    kind: select.map(|select| Kind::Select(Box::new(select))),
                    result_names: parent_names.with(&[Var::It]),
                    approval_names: call_names,
                }
            }
            (_, None) => {
                let read = kind_at
                    .fields(&grammar::READ)
                    .and_then(|read| Read::load(&read, &call_names, context.defaults));
                let is_paged = read.as_ref().is_none_or(|read| read.paging.is_some());
                if fields.get("result").is_none() {
                    at.warn("this read has no `result`, so the agent gets nothing from it");
                }
                LoadedKind {
                    kind: read.map(|read| Kind::Read(Box::new(read))),
                    result_names: call_names.with_response().with_if(is_paged, Var::Items),
                    approval_names: call_names,
                }
            }
        };
        let default = if is_change { Mode::Person } else { context.read_approval };
        let approval_names = approval_names.public("an approval");
        let approval = Approval::load(&fields, &approval_names, default, context.expires_in, kind.as_ref());
        let used_by_result = UseRecord::default();
        let result =
            fields.get("result").and_then(|at| at.template(&result_names.recording_in(&used_by_result)));
        if let Some(Kind::Read(read)) = &mut kind {
            let is_passed_on = result.as_ref().is_some_and(Template::is_body);
            read.consumer =
                Consumer::Result(if is_passed_on { UseRecord::default() } else { used_by_result });
        }
        Some(Self {
            name: format!("{}.{name}", context.service),
            description,
            signature,
            approval: approval?,
            adapter,
            result,
            kind: kind?,
        })
    }

    /// Returns the action's name as an MCP tool.
    pub fn tool_name(&self) -> String {
        tool_name(&self.name)
    }

    /// What the operation reads, selects or changes, unless it is a fixed read.
    pub fn resource(&self) -> Option<&Arc<Resource>> {
        match &self.kind {
            Kind::Get(get) => Some(&get.resource),
            Kind::Select(select) => Some(&select.resource),
            Kind::Change(change) => Some(&change.resource),
            Kind::Read(_) => None,
        }
    }

    pub fn change(&self) -> Option<&Change> {
        match &self.kind {
            Kind::Change(change) => Some(change),
            _ => None,
        }
    }

    /// The arguments that may narrow what a change affects: those of a selection's rule, or of a change's query.
    pub fn filters(&self) -> std::collections::BTreeSet<String> {
        match &self.kind {
            Kind::Select(select) => select.rule_args(),
            Kind::Change(change) => {
                let query = change.variants().flat_map(|variant| &variant.request.parts.query);
                query.flat_map(|(_, value)| value.uses().args.clone()).collect()
            }
            _ => Default::default(),
        }
    }

    /// For `policy prove`, which must see every `prepare` at work.
    pub(super) fn always_prepare(&mut self) {
        let Kind::Change(change) = &mut self.kind else { return };
        let create = change.if_missing.as_mut().and_then(|create| create.prepare.as_mut());
        for prepare in change.prepare.iter_mut().chain(create) {
            prepare.is_for_cards = true;
        }
    }

    pub fn is_stream(&self) -> bool {
        matches!(&self.kind, Kind::Get(get) if get.stream.is_some())
    }

    /// False if any change that the action may make cannot be undone.
    pub fn is_reversible(&self) -> bool {
        self.change().into_iter().flat_map(Change::variants).all(|change| change.reversible)
    }
}

pub(super) fn expires_in(fields: &Fields<'_>) -> Option<Duration> {
    fields.get("expires_in")?.duration(MAX_EXPIRES_IN)
}

pub(super) fn tool_name(operation: &str) -> String {
    operation.replace('.', "__").replace('-', "_")
}

fn target_args(fields: &Fields<'_>) -> TargetArgs {
    let rename = fields.get("rename");
    if fields.get("bulk").is_some() {
        if let Some(at) = rename {
            at.key_error::<()>("a bulk change takes `ids`, `names` or `selection`, which cannot be renamed");
        }
        return TargetArgs::Many;
    }
    let rename = rename.and_then(|at| at.fields(&grammar::RENAME));
    let argument_for = |key: &str| {
        rename
            .as_ref()
            .and_then(|rename| rename.get(key))
            .and_then(|at| at.argument_name(at.text()?))
            .unwrap_or(key.to_owned())
    };
    TargetArgs::One { id: argument_for("id"), name: argument_for("name") }
}

impl Select {
    fn load(fields: &Fields<'_>, names: &Names, resource: Arc<Resource>) -> Option<Self> {
        let filter =
            fields.need("where").and_then(|at| at.expr(&names.with(&[Var::It]).public("a selection's rule")));
        let Some(list) = &resource.list else {
            return fields
                .get("select")?
                .error(format!("`{}` needs a `list` to be selected from", resource.kind));
        };
        let narrow = match fields.get("narrow") {
            Some(at) => {
                let parts = Parts::load(&at.fields(&grammar::PARTS)?, &names.public("a selection's rule"))?;
                parts.fits(list.request.encoding(), &at)?;
                parts
            }
            None => Parts::default(),
        };
        Some(Self { filter: filter?, narrow, resource })
    }

    pub fn list(&self) -> (&Read, &Paging) {
        self.resource.listing().expect("a select does not load without a list")
    }

    /// Returns the arguments that `where` and `narrow` depend on.
    pub fn rule_args(&self) -> std::collections::BTreeSet<String> {
        &self.filter.uses.args | &self.narrow.uses().args
    }
}

impl Approval {
    fn load(
        fields: &Fields<'_>,
        names: &Names,
        default: Mode,
        default_expiry: Duration,
        kind: Option<&Kind>,
    ) -> Option<Self> {
        let people = fields.get("approvals").and_then(|at| at.integer(1..=10)).unwrap_or(1) as usize;
        let passkey = fields.flag("passkey").unwrap_or(false);
        let owner_may_approve = fields.flag("owner_may_approve").unwrap_or(true);
        let expires_in = expires_in(fields).unwrap_or(default_expiry);
        let change = match kind {
            Some(Kind::Change(change)) => Some(change),
            _ => None,
        };
        // Only the approval keeps an irreversible change with no guard from reaching the wrong target.
        let is_unprotected = change.is_some_and(|change| {
            change.variants().any(|change| !change.reversible && !change.guard.enforced)
        });
        let at = fields.get("approval").unwrap_or(fields.at);
        let rule = match fields.get("approval") {
            None => Rule::Fixed(default),
            Some(at) if at.text()?.contains("${") => Rule::Computed(at.expr(names)?),
            Some(at) => Rule::Fixed(at.mode()?),
        };
        if matches!(rule, Rule::Fixed(Mode::None | Mode::Caller)) && (people > 1 || passkey) {
            return at.error("`approvals` and `passkey` need `approval: person`");
        }
        if matches!(rule, Rule::Fixed(Mode::None | Mode::Caller)) && !owner_may_approve {
            return at.error("`owner_may_approve: false` needs `approval: person`");
        }
        let is_grantable =
            change.is_some_and(|change| change.variants().any(|change| !change.grantable.is_never()));
        if is_grantable && (people > 1 || passkey) {
            let at = fields.get("grantable").unwrap_or(fields.at);
            return at.key_error(
                "a change with `approvals` above 1 or `passkey` always gets its own card; remove `grantable`",
            );
        }
        if is_unprotected && rule.may_give(Mode::None) {
            return at.error("an irreversible change with no guard cannot have `approval: none`; use `person`, or give it a guard");
        }
        if is_unprotected && rule.may_give(Mode::Caller) {
            at.warn("this change is irreversible and has no guard, and the agent confirms it by itself; prefer `approval: person`");
        } else if change.is_some() && rule.may_give(Mode::None) {
            at.warn("this change runs unattended, with nobody asked");
        }
        let floor = if is_unprotected { Mode::Caller } else { Mode::None };
        Some(Self { rule, floor, people, passkey, owner_may_approve, expires_in })
    }

    pub(super) fn ask_a_person(&mut self) {
        self.rule = Rule::Fixed(Mode::Person);
    }

    /// Returns the mode, or `None` if it depends on the call.
    pub fn fixed(&self) -> Option<Mode> {
        match self.rule {
            Rule::Fixed(mode) => Some(mode),
            Rule::Computed(_) => None,
        }
    }

    pub fn mode(&self, scope: &Scope) -> Result<Mode, EvalError> {
        match &self.rule {
            Rule::Fixed(mode) => Ok(*mode),
            Rule::Computed(expr) => match Mode::deserialize(&*expr.value(scope)?) {
                Ok(mode) if mode >= self.floor => Ok(mode),
                Ok(_) => Err(expr.error("it gave `none` for an irreversible change with no guard")),
                Err(_) => Err(expr.error("it did not give `person`, `caller` or `none`")),
            },
        }
    }
}

impl Rule {
    /// Returns true if the rule is `mode`, or is an expression with that mode's word in quotes.
    fn may_give(&self, mode: Mode) -> bool {
        match self {
            Self::Fixed(fixed) => *fixed == mode,
            Self::Computed(expr) => {
                let word = mode.word();
                expr.source().contains(&format!("\"{word}\"")) || expr.source().contains(&format!("'{word}'"))
            }
        }
    }
}

impl Mode {
    pub fn word(self) -> &'static str {
        match self {
            Self::None => "none",
            Self::Caller => "caller",
            Self::Person => "person",
        }
    }
}

impl Cursor<'_> {
    pub(super) fn mode(&self) -> Option<Mode> {
        self.word(&[Mode::Person, Mode::Caller, Mode::None].map(|mode| (mode.word(), mode)))
    }
}
