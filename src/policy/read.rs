//! A read, and how it pages to its end.

use std::sync::Arc;

use super::cursor::{Cursor, Fields, all};
use super::expr::Expr;
use super::grammar;
use super::link::next_link;
use super::names::{Names, Uses};
use super::params::is_identifier;
use super::parts::Parts;
use super::request::{BuildError, Defaults, Purpose, Request, RequestTemplate};
use super::scope::{Scope, Var};

#[derive(Debug)]
pub struct Read {
    pub request: RequestTemplate,
    pub paging: Option<Paging>,
}

#[derive(Debug)]
pub struct Paging {
    pub items: Expr,
    next: Option<Step>,
}

#[derive(Debug)]
enum Step {
    LinkHeader,
    Url { url: Expr, more: Expr },
    Parts { parts: Parts, more: Expr },
}

/// What follows a page.
#[must_use]
pub enum Next {
    Page(Request),
    End,
    /// There is more, and no way to ask for it.
    Unreachable(&'static str),
}

impl Read {
    pub(super) fn load(fields: &Fields<'_>, names: &Names, defaults: &Arc<Defaults>) -> Option<Self> {
        let request = RequestTemplate::load(fields, names, defaults, Purpose::Read);
        if fields.get("items").is_none() && fields.get("next").is_none() {
            return Some(Self { request: request?, paging: None });
        }
        let names = names.with_response();
        let items = fields.need("items").and_then(|at| at.expr(&names));
        let next = fields
            .get("next")
            .and_then(|at| Step::load(&at, &names.with(&[Var::Page, Var::Items]), request.as_ref()?));
        Some(Self { request: request?, paging: Some(Paging { items: items?, next }) })
    }

    /// Loads `reads:`, in which each read sees those before it, and returns the names that then hold.
    pub(super) fn load_named(
        at: Option<Cursor<'_>>,
        names: &Names,
        defaults: &Arc<Defaults>,
    ) -> (Option<Vec<(String, Self)>>, Names) {
        let mut names = names.clone();
        let reads = at.map_or(Some(Vec::new()), |at| at.entries()).and_then(|entries| {
            all(entries.into_iter().map(|(name, at)| {
                let read = at.fields(&grammar::READ).and_then(|fields| Self::load(&fields, &names, defaults));
                names = names.with_read(name);
                if is_identifier(name) {
                    Some((name.to_owned(), read?))
                } else {
                    at.key_error("name a read with letters, digits and `_`")
                }
            }))
        });
        (reads, names)
    }

    pub fn uses(&self) -> Uses {
        let mut uses = self.request.uses();
        let Some(paging) = &self.paging else { return uses };
        uses.add(&paging.items.uses);
        match &paging.next {
            Some(Step::Url { url, more }) => {
                [&url.uses, &more.uses].into_iter().for_each(|used| uses.add(used))
            }
            Some(Step::Parts { parts, more }) => {
                [&parts.uses(), &more.uses].into_iter().for_each(|used| uses.add(used))
            }
            Some(Step::LinkHeader) | None => {}
        }
        uses
    }

    /// `scope` holds the page just read, its number as `page` and its `items`.
    pub fn next(&self, first: &Request, scope: &Scope) -> Result<Next, BuildError> {
        let link = scope.response().map_or(Ok(None), |response| next_link(&response.headers));
        let mut request = first.clone();
        match (self.paging.as_ref().and_then(|paging| paging.next.as_ref()), link) {
            (None | Some(Step::LinkHeader), Err(_)) => {
                return Ok(Next::Unreachable(
                    "the provider's `Link` header is malformed or names two next pages",
                ));
            }
            (None, Ok(Some(_))) => {
                return Ok(Next::Unreachable(
                    "the provider links to a next page, and the policy has no `next`",
                ));
            }
            (None | Some(Step::LinkHeader), Ok(None)) => return Ok(Next::End),
            (Some(Step::LinkHeader), Ok(Some(link))) => self.request.follow(link, &mut request)?,
            (Some(Step::Url { more, .. } | Step::Parts { more, .. }), _) if !more.holds(scope)? => {
                return Ok(Next::End);
            }
            (Some(Step::Url { url, .. }), _) => self.request.follow(&url.key(scope)?, &mut request)?,
            (Some(Step::Parts { parts, .. }), _) if parts.all_present(scope) => {
                parts.apply(scope, &mut request)?
            }
            (Some(Step::Parts { .. }), _) => {
                return Ok(Next::Unreachable("the provider has more pages and gave no cursor"));
            }
        }
        Ok(Next::Page(request))
    }
}

impl Step {
    fn load(at: &Cursor<'_>, names: &Names, request: &RequestTemplate) -> Option<Self> {
        if !at.is_map() {
            return at.word(&[("link", ())]).map(|()| Self::LinkHeader);
        }
        let fields = at.fields(&grammar::NEXT)?;
        let more = fields.need("while").and_then(|at| at.expr(names));
        let parts = Parts::load(&fields, names)?;
        parts.fits(request.encoding(), at)?;
        match (fields.get("url"), parts.uses().vars.is_empty()) {
            (Some(url), true) => Some(Self::Url { url: url.link(names)?, more: more? }),
            (None, false) => Some(Self::Parts { parts, more: more? }),
            _ => at.error(
                "`next` needs either a `url`, or a cursor or page number in `query`, `variables` or the body",
            ),
        }
    }
}
