//! A read, and how it pages to its end.

use std::sync::{Arc, OnceLock};

use super::cursor::{Cursor, Fields, all};
use super::expr::Expr;
use super::grammar;
use super::link::next_link;
use super::names::{Names, UseRecord, Uses};
use super::params::is_identifier;
use super::parts::Parts;
use super::request::{BuildError, Defaults};
use super::scope::{Scope, Var};
use super::sendable::{ReadRequest, ReadTemplate};
use super::used::Used;
use crate::base::lock;

#[derive(Debug)]
pub struct Read {
    pub request: ReadTemplate,
    pub paging: Option<Paging>,
    /// For one of `reads`: a condition without which it is left out.
    pub when: Option<Expr>,
    pub(super) consumer: Consumer,
    /// Worked out at the first read, since expressions that use the answer are loaded after this is.
    used: OnceLock<Arc<Used>>,
}

/// Who takes a read's `body` and `items`.
#[derive(Debug)]
pub(super) enum Consumer {
    /// The gate itself, which may use all of them.
    Gate,
    /// These expressions, as the variables `body` and `items`.
    Result(UseRecord),
    /// These expressions, as `reads.NAME`.
    Named(UseRecord, String),
}

#[derive(Debug)]
pub struct Paging {
    pub items: Expr,
    next: Option<NextRule>,
    used_by_next: UseRecord,
}

/// A read's `next`, which says how to ask for the following page.
#[derive(Debug)]
enum NextRule {
    LinkHeader,
    Url { url: Expr, has_more: Expr },
    Parts { parts: Parts, has_more: Expr },
}

/// What follows a page.
#[must_use]
pub enum Next {
    Page(ReadRequest),
    End,
    /// The provider has more pages, but there is no way to ask for them.
    Unreachable(&'static str),
}

impl Read {
    pub(super) fn load(fields: &Fields<'_>, names: &Names, defaults: &Arc<Defaults>) -> Option<Self> {
        let request = ReadTemplate::load(fields, names, defaults);
        let when = fields.get("when").and_then(|at| at.expr(names));
        let mut paging = None;
        if fields.get("items").is_some() || fields.get("next").is_some() {
            let names = names.with_response();
            let items = fields.need("items").and_then(|at| at.expr(&names));
            let used_by_next = UseRecord::default();
            let names = names.with(&[Var::Page, Var::Items]).recording_in(&used_by_next);
            let next = fields.get("next").and_then(|at| NextRule::load(&at, &names, request.as_ref()?));
            paging = Some(Paging { items: items?, next, used_by_next });
        }
        Some(Self { request: request?, paging, when, consumer: Consumer::Gate, used: OnceLock::new() })
    }

    /// Loads `reads:`, in which each read can use those before it. Also returns `names` with all the reads
    /// added.
    pub(super) fn load_named(
        at: Option<Cursor<'_>>,
        names: &Names,
        defaults: &Arc<Defaults>,
    ) -> (Option<Vec<(String, Self)>>, Names) {
        let mut names = names.clone();
        let Some(at) = at else { return (Some(Vec::new()), names) };
        let Some(entries) = at.entries() else { return (None, names) };
        let reads = all(entries.into_iter().map(|(name, at)| {
            let read =
                at.fields(&grammar::NAMED_READ).and_then(|fields| Self::load(&fields, &names, defaults));
            names = names.with_read(name);
            if !is_identifier(name) {
                return at.key_error("name a read with letters, digits and `_`");
            }
            let consumer = Consumer::Named(names.record_of_reads(), name.to_owned());
            Some((name.to_owned(), Self { consumer, ..read? }))
        }));
        (reads, names)
    }

    /// The request for the answer, or for its first page.
    pub fn first_request(&self, scope: &Scope) -> Result<ReadRequest, BuildError> {
        let used = self.used.get_or_init(|| Arc::new(self.use_of_answer()));
        Ok(self.request.render(scope)?.using(used.clone()))
    }

    /// True if the consumer takes the answer's `body`, and not only its `items`.
    pub fn is_body_taken(&self) -> bool {
        self.consumer.with_used(|used| used.field(Var::Body.name()).is_some())
    }

    /// What anything uses of one answer's variables.
    fn use_of_answer(&self) -> Used {
        let mut used = self.consumer.with_used(Used::clone);
        self.request.add_use_of_answer(&mut used);
        if let Some(paging) = &self.paging {
            used.add(&lock(&paging.used_by_next));
            let mut of_items = Used::length();
            of_items.add(used.field(Var::Items.name()).unwrap_or(&Used::default()));
            paging.items.usage.add_to(&mut used, &of_items);
        }
        used
    }

    pub fn uses(&self) -> Uses {
        let mut uses = self.request.uses();
        let Some(paging) = &self.paging else { return uses };
        uses.add(&paging.items.uses);
        match &paging.next {
            Some(NextRule::Url { url, has_more }) => {
                uses.add(&url.uses);
                uses.add(&has_more.uses);
            }
            Some(NextRule::Parts { parts, has_more }) => {
                uses.add(&parts.uses());
                uses.add(&has_more.uses);
            }
            Some(NextRule::LinkHeader) | None => {}
        }
        uses
    }

    /// Builds the request for the next page from the `first` one. `scope` holds the page just read, its
    /// number as `page` and its `items`.
    pub fn next(&self, first: &ReadRequest, scope: &Scope) -> Result<Next, BuildError> {
        let mut request = first.clone();
        let rule = self.paging.as_ref().and_then(|paging| paging.next.as_ref());
        match rule {
            None | Some(NextRule::LinkHeader) => {
                let Some(response) = scope.response() else { return Ok(Next::End) };
                let Ok(link) = next_link(&response.headers) else {
                    return Ok(Next::Unreachable(
                        "the provider's `Link` header is malformed or names two next pages",
                    ));
                };
                let Some(link) = link else { return Ok(Next::End) };
                if rule.is_none() {
                    return Ok(Next::Unreachable(
                        "the provider links to a next page, and the policy has no `next`",
                    ));
                }
                self.request.follow(link, &mut request)?;
            }
            Some(NextRule::Url { url, has_more }) => {
                if !has_more.holds(scope)? {
                    return Ok(Next::End);
                }
                self.request.follow(&url.key(scope)?, &mut request)?;
            }
            Some(NextRule::Parts { parts, has_more }) => {
                if !has_more.holds(scope)? {
                    return Ok(Next::End);
                }
                if !parts.all_present(scope) {
                    return Ok(Next::Unreachable("the provider has more pages and gave no cursor"));
                }
                request.add(parts, scope)?;
            }
        }
        Ok(Next::Page(request))
    }
}

impl Consumer {
    fn with_used<T>(&self, look: impl FnOnce(&Used) -> T) -> T {
        match self {
            Self::Gate => look(Used::whole()),
            Self::Result(record) => look(&lock(record)),
            Self::Named(record, name) => {
                let record = lock(record);
                let used = record.field(Var::Reads.name()).and_then(|reads| reads.field(name));
                look(used.unwrap_or(&Used::default()))
            }
        }
    }
}

impl NextRule {
    fn load(at: &Cursor<'_>, names: &Names, request: &ReadTemplate) -> Option<Self> {
        if !at.is_map() {
            at.word(&[("link", ())])?;
            return Some(Self::LinkHeader);
        }
        let fields = at.fields(&grammar::NEXT)?;
        let has_more = fields.need("while").and_then(|at| at.expr(names));
        let parts = Parts::load(&fields, names)?;
        parts.fits(request.encoding(), at)?;
        let has_cursor = !parts.uses().vars.is_empty();
        match fields.get("url") {
            Some(url) if !has_cursor => {
                if !parts.is_empty() {
                    at.defect("beside `url`, `next` takes only `while`; nothing else here would be sent");
                }
                Some(Self::Url { url: url.link(names)?, has_more: has_more? })
            }
            None if has_cursor => Some(Self::Parts { parts, has_more: has_more? }),
            _ => at.error(
                "`next` needs either a `url`, or a cursor or page number in `query`, `variables` or the body",
            ),
        }
    }
}
