//! The contract of a change: what must hold, what the card says, how it is guarded and
//! sent, and what shows that it happened.

use std::sync::Arc;
use std::time::Duration;

use super::action::Budget;
use super::cursor::{Cursor, Fields};
use super::expr::Expr;
use super::grammar;
use super::names::{Names, Uses};
use super::params::TargetArgs;
use super::parts::Parts;
use super::read::Read;
use super::request::{Defaults, Purpose, Request, RequestTemplate};
use super::resource::Resource;
use super::scope::{Scope, Var};
use super::template::{Template, Text};

const DAY: Duration = Duration::from_secs(24 * 60 * 60);
const DONE_WITHIN: Duration = Duration::from_secs(10 * 60);

#[derive(Debug)]
pub struct Change {
    pub resource: Arc<Resource>,
    pub args: TargetArgs,
    pub max_targets: usize,
    pub concurrency: usize,
    pub budget: Option<Budget>,
    pub reads: Vec<(String, Read)>,
    /// Each check, and what to say when it fails.
    pub require: Vec<(Expr, Text)>,
    pub effect: Text,
    pub reversible: bool,
    pub cascade: Template,
    pub facts: Template,
    /// A map from each field to its `before` and `after`.
    pub edits: Template,
    pub notes: Template,
    pub alternative: Option<Text>,
    pub guard: Guard,
    pub compare_version: bool,
    pub idempotency_header: Option<String>,
    pub prepare: Option<Prepare>,
    pub request: RequestTemplate,
    pub done: Done,
}

#[derive(Debug)]
pub struct Guard {
    form: GuardForm,
    /// Whether the provider is known to refuse a stale precondition.
    pub enforced: bool,
}

#[derive(Debug)]
enum GuardForm {
    None,
    IfMatch,
    Parts(Box<Parts>),
}

/// A provider's own dry run or first step.
#[derive(Debug)]
pub struct Prepare {
    pub request: RequestTemplate,
    pub show: Template,
    pub token: Option<Expr>,
}

#[derive(Debug)]
pub struct Done {
    pub evidence: Evidence,
    pub within: Duration,
}

#[derive(Debug)]
pub enum Evidence {
    Unobservable,
    Gone,
    /// A condition over the target, read again.
    Target(Proof),
    /// A condition over another read, made once or for `each` of a list.
    Elsewhere {
        read: Box<Read>,
        each: Option<Expr>,
        proof: Proof,
    },
}

#[derive(Debug)]
pub struct Proof {
    pub when: Expr,
    pub failed: Option<Expr>,
}

impl Change {
    pub(super) fn load(
        fields: &Fields<'_>,
        names: &Names,
        defaults: &Arc<Defaults>,
        resource: Arc<Resource>,
        args: TargetArgs,
        reads: Option<Vec<(String, Read)>>,
    ) -> Option<Self> {
        let shown = names.public("a card");
        let bulk = fields.get("bulk").and_then(|at| at.fields(&grammar::BULK));
        let max_targets =
            bulk.as_ref().and_then(|bulk| bulk.need("max")?.integer(1..=1_000_000)).unwrap_or(1) as usize;
        let concurrency =
            bulk.as_ref().and_then(|bulk| bulk.get("concurrency")?.integer(1..=64)).unwrap_or(4) as usize;
        if let Some(at) = fields.get("bulk").filter(|_| resource.read.is_none() && max_targets > 100) {
            at.warn("this resource has no `read`, so each target costs two readings of the whole list; keep `max` at 100 or less");
        }
        let budget = fields.get("budget").and_then(|at| at.budget());
        let require = fields.need("require").and_then(|at| at.requirements(names));
        let effect = fields.need("effect").and_then(|at| at.text_template(&shown));
        let reversible = fields.need("reversible").and_then(|at| at.flag());
        let cascade = fields.need("cascade").and_then(|at| at.lines(&shown));
        let notes = fields.get("notes").and_then(|at| at.lines(&shown)).unwrap_or(Template::List(Vec::new()));
        let facts = fields
            .get("facts")
            .and_then(|at| at.each_entry(|_, fact| fact.template(&shown)))
            .unwrap_or_default();
        let edits =
            fields.get("edits").and_then(|at| at.each_entry(|_, edit| edit.edit(&shown))).unwrap_or_default();
        let alternative = fields.get("alternative").and_then(|at| at.text_template(&shown));
        let compare_version = fields.flag("compare_version").unwrap_or(true);
        let idempotency_header =
            fields.get("idempotency_header").and_then(|at| at.settable_header(at.text()?));

        let prepare = fields.get("prepare").and_then(|at| Prepare::load(&at, names, defaults));
        let has_token =
            fields.get("prepare").is_some() && prepare.as_ref().is_none_or(|prepare| prepare.token.is_some());
        let sending = names.with(if has_token { &[Var::Token] } else { &[] });
        let request = fields.need("request").and_then(|at| {
            let request =
                RequestTemplate::load(&at.fields(&grammar::REQUEST)?, &sending, defaults, Purpose::Change)?;
            if has_token && !request.uses().has(Var::Token) {
                return at.error("`prepare` has a `token`, so this request must send `${token}`");
            }
            Some(request)
        });
        let guard = fields.need("guard").and_then(|at| Guard::load(&at, &shown, &resource, request.as_ref()));
        let done =
            fields.need("done").and_then(|at| Done::load(&at, names, defaults, idempotency_header.is_some()));
        Some(Self {
            resource,
            args,
            max_targets,
            concurrency,
            budget,
            reads: reads?,
            require: require?,
            effect: effect?,
            reversible: reversible?,
            cascade: cascade?,
            facts: Template::Map(facts),
            edits: Template::Map(edits),
            notes,
            alternative,
            guard: guard?,
            compare_version,
            idempotency_header,
            prepare,
            request: request?,
            done: done?,
        })
    }

    pub fn is_bulk(&self) -> bool {
        matches!(self.args, TargetArgs::Many)
    }
}

impl Guard {
    fn load(
        at: &Cursor<'_>,
        names: &Names,
        resource: &Resource,
        request: Option<&RequestTemplate>,
    ) -> Option<Self> {
        if !at.is_map() {
            return match at.word(&[("if-match", true), ("none", false)])? {
                true if resource.version.is_none() => {
                    at.error(format!("`if-match` needs `{}` to state its `version`", resource.kind))
                }
                true => Some(Self { form: GuardForm::IfMatch, enforced: true }),
                false => Some(Self { form: GuardForm::None, enforced: false }),
            };
        }
        let fields = at.fields(&grammar::GUARD)?;
        let enforced = fields.get("enforced").map_or(Some(true), |at| {
            at.constant(names)?.as_bool().or_else(|| at.error("expected `true` or `false`"))
        });
        let parts = Parts::load(&fields, names)?;
        parts.fits(request?.encoding(), at)?;
        let uses = parts.uses();
        if uses.has(Var::Args) || ![Var::Target, Var::It, Var::Reads].into_iter().any(|var| uses.has(var)) {
            return at.error("a precondition must carry something that was read, such as `${target.version}`, and no argument");
        }
        Some(Self { form: GuardForm::Parts(Box::new(parts)), enforced: enforced? })
    }

    /// Adds the precondition. Without a usable one the request must not be sent.
    pub fn apply(
        &self,
        scope: &Scope,
        version: Option<&str>,
        request: &mut Request,
    ) -> Result<(), &'static str> {
        match (&self.form, version) {
            (GuardForm::None, _) => {}
            (GuardForm::IfMatch, None) => return Err("the provider gave no ETag"),
            (GuardForm::IfMatch, Some(tag)) if tag.trim().starts_with("W/") => {
                return Err("its ETag is weak, which `If-Match` cannot use");
            }
            (GuardForm::IfMatch, Some(tag)) if !is_one_tag(tag) => {
                return Err("its ETag is not a single exact tag");
            }
            (GuardForm::IfMatch, Some(tag)) => request.set_header("if-match", tag.to_owned()),
            (GuardForm::Parts(parts), _) if !parts.all_present(scope) => {
                return Err("a value for the precondition is missing or empty");
            }
            (GuardForm::Parts(parts), _) => {
                parts.apply(scope, request).map_err(|_| "a value for the precondition cannot be sent")?;
                // Writing the header out is how a policy takes a weak tag. It must still be one tag.
                let loose = |tag: &str| !is_one_tag(tag.strip_prefix("W/").unwrap_or(tag));
                if request.headers.iter().any(|(name, tag)| name == "if-match" && loose(tag)) {
                    return Err("its ETag is not a single exact tag");
                }
            }
        }
        Ok(())
    }
}

/// `*` matches anything and a list matches several, so neither pins a version.
fn is_one_tag(tag: &str) -> bool {
    let (inner, separators) = match tag.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')) {
        Some(inner) => (inner, "\""),
        None => (tag, "\",* "),
    };
    !inner.is_empty() && inner.chars().all(|c| (c.is_ascii_graphic() || c == ' ') && !separators.contains(c))
}

impl Prepare {
    fn load(at: &Cursor<'_>, names: &Names, defaults: &Arc<Defaults>) -> Option<Self> {
        let fields = at.fields(&grammar::PREPARE)?;
        let request = RequestTemplate::load(&fields, names, defaults, Purpose::Change);
        let answered = names.with_response().public("a card");
        let show = fields.need("show").and_then(|at| at.template(&answered));
        let token = fields.get("token").map_or(Some(None), |at| at.expr(&answered).map(Some));
        Some(Self { request: request?, show: show?, token: token? })
    }
}

impl Done {
    fn load(at: &Cursor<'_>, names: &Names, defaults: &Arc<Defaults>, keyed: bool) -> Option<Self> {
        let fields = if at.is_map() { Some(at.fields(&grammar::DONE)?) } else { None };
        let get = |key| fields.as_ref()?.get(key);
        let within = get("within").and_then(|at| at.duration(7 * DAY)).unwrap_or(DONE_WITHIN);
        let when = fields.as_ref().map_or(Some(*at), |fields| fields.need("when"))?;
        let names = names.with(&[Var::Answer]).with(if keyed { &[Var::IdempotencyKey] } else { &[] });
        let proof = |names: &Names| {
            let failed = get("failed").and_then(|at| at.expr(&names.with_response()));
            Some(Proof { when: when.expr(&names.with_response())?, failed })
        };
        let evidence = match (when.text()?.contains("${"), get("read")) {
            (true, Some(read)) => {
                let each = get("each").and_then(|at| at.expr(&names));
                let read =
                    read.fields(&grammar::POLL).and_then(|fields| Read::load(&fields, &names, defaults));
                let proof = proof(&names.with(if read.as_ref().is_none_or(|read| read.paging.is_some()) {
                    &[Var::Items]
                } else {
                    &[]
                }));
                Evidence::Elsewhere { read: Box::new(read?), each, proof: proof? }
            }
            (true, None) if get("each").is_none() => Evidence::Target(proof(&names)?),
            (true, None) => return at.error("`each` needs a `read`"),
            (false, _) if ["read", "each", "failed"].into_iter().any(|key| get(key).is_some()) => {
                return at.error("`read`, `each` and `failed` need `when` to be an expression");
            }
            (false, _) if when.word(&[("gone", true), ("unobservable", false)])? => Evidence::Gone,
            (false, _) => Evidence::Unobservable,
        };
        Some(Self { evidence, within })
    }

    /// The variables that inspection will need, so that they are stored with the intent.
    pub fn uses(&self) -> Uses {
        let mut uses = Uses::default();
        let proof = match &self.evidence {
            Evidence::Unobservable | Evidence::Gone => return uses,
            Evidence::Target(proof) => proof,
            Evidence::Elsewhere { read, each, proof } => {
                uses.add(&read.uses());
                each.iter().for_each(|each| uses.add(&each.uses));
                proof
            }
        };
        [&proof.when].into_iter().chain(&proof.failed).for_each(|expr| uses.add(&expr.uses));
        uses
    }
}

impl Cursor<'_> {
    fn requirements(&self, names: &Names) -> Option<Vec<(Expr, Text)>> {
        if !self.is_list() {
            // Reports a draft's mark as such.
            if !self.is_map() {
                self.text()?;
            }
            return self
                .is("any")
                .then(Vec::new)
                .or_else(|| self.error("expected a list of `check` and `message`, or `any`"));
        }
        let checks = self.each(|item| {
            let fields = item.fields(&grammar::REQUIREMENT)?;
            let check = fields.need("check").and_then(|at| at.expr(names));
            let message = fields.need("message")?.text_template(&names.public("a message"));
            check.zip(message)
        })?;
        if checks.is_empty() {
            self.error("list a check, or write `any` if the target may be in any state")
        } else {
            Some(checks)
        }
    }

    /// `none`, a list, or an expression that gives a list.
    fn lines(&self, names: &Names) -> Option<Template> {
        match self.is_list() {
            true => self.each(|line| line.text().and_then(|_| line.template(names))).map(Template::List),
            false if self.is("none") => Some(Template::List(Vec::new())),
            false if self.text()?.trim().starts_with("${") => self.expr(names).map(Template::Expr),
            false => {
                self.error("expected a list such as `[its backups]`, an expression that gives one, or `none`")
            }
        }
    }

    fn edit(&self, names: &Names) -> Option<Template> {
        let fields = self.fields(&grammar::EDIT)?;
        fields.need("before").and(fields.need("after"))?;
        self.template(names)
    }

    fn budget(&self) -> Option<Budget> {
        let fields = self.fields(&grammar::BUDGET)?;
        let targets = fields.need("targets").and_then(|at| at.integer(1..=1_000_000_000));
        Some(Budget { per: fields.need("per")?.duration(31 * DAY)?, targets: targets? as usize })
    }
}
