//! Reading a list to its end, or saying why that could not be done.

use std::borrow::Cow;
use std::collections::HashSet;
use std::sync::Arc;

use ifmatch_vault::Digest;
use serde_json::Value;

use super::mask::Mask;
use super::provider::{Provider, ReadError};
use super::slots::Reservation;
use crate::base::to_json;
use crate::policy::{
    BuildError, Data, EvalError, Next, Paging, Read, ReadRequest, Response, Scope, Var, Verdict,
};

/// Reads a list one page at a time, so that a long list is never in memory whole.
pub struct Pages<'a> {
    provider: &'a Provider,
    read: &'a Read,
    paging: &'a Paging,
    scope: &'a Scope,
    first: ReadRequest,
    next: Option<ReadRequest>,
    /// The digest of each request so far. A repeated request means that the pages form a loop.
    asked: HashSet<Digest>,
    /// True if the request for the next page is computed from a page's `items`, which must then be copied.
    next_uses_items: bool,
}

pub struct Page<'a> {
    pub request: ReadRequest,
    pub response: Arc<Response>,
    paging: &'a Paging,
    scope: Scope,
    copied_items: Option<Arc<Data>>,
    /// The items of the masked answer, if it had anything to hide.
    pub shown_items: Option<Vec<Value>>,
}

#[derive(Debug, thiserror::Error)]
pub enum ListError {
    #[error("page {0} failed: {1}")]
    Page(usize, ReadError),
    #[error("the provider's pages go round in a loop")]
    Loop,
    #[error("it has more pages than the limit `pages` of {0}")]
    TooLong(usize),
    #[error("{0}")]
    Unreachable(&'static str),
    #[error(transparent)]
    Build(#[from] BuildError),
    #[error(transparent)]
    Eval(#[from] EvalError),
}

impl<'a> Pages<'a> {
    pub fn new(
        provider: &'a Provider,
        read: &'a Read,
        paging: &'a Paging,
        scope: &'a Scope,
        first: ReadRequest,
    ) -> Self {
        let next = Some(first.clone());
        let next_uses_items = read.uses().has(Var::Items);
        Self { provider, read, paging, scope, next, first, asked: HashSet::new(), next_uses_items }
    }

    pub fn has_ended(&self) -> bool {
        self.next.is_none()
    }

    /// Reads the next page. Returns `None` only when the policy's own rule says that the list has ended.
    /// An empty page does not end it.
    pub async fn next(
        &mut self,
        mask: &Mask,
        reserved: Option<&Reservation>,
    ) -> Result<Option<Page<'a>>, ListError> {
        let Some(request) = self.next.take() else { return Ok(None) };
        if !self.asked.insert(Digest::of(to_json(request.as_request()))) {
            return Err(ListError::Loop);
        }
        let number = self.asked.len();
        if number > self.provider.limits().pages {
            return Err(ListError::TooLong(self.provider.limits().pages));
        }
        let answer = self
            .provider
            .read(&self.read.request, &request, mask, reserved)
            .await
            .map_err(|error| ListError::Page(number, error))?;
        if answer.verdict != Verdict::Accepted {
            return Err(ListError::Page(number, ReadError::refused(&answer.response, mask)));
        }
        let scope = self.scope.clone().with_response(answer.response.clone());
        let mut paging_scope = scope.clone().with_json(Var::Page, number);
        let mut copied_items = None;
        if self.next_uses_items {
            let items = Data::new(self.paging.items.list(&scope)?.into_owned());
            paging_scope = paging_scope.with(Var::Items, items.clone());
            copied_items = Some(items);
        }
        match self.read.next(&self.first, &paging_scope)? {
            Next::Page(next) => self.next = Some(next),
            Next::End => {}
            Next::Unreachable(why) => return Err(ListError::Unreachable(why)),
        }
        let shown_answer = mask.response(&answer.response);
        let mut page = Page {
            request,
            response: answer.response,
            paging: self.paging,
            scope,
            copied_items,
            shown_items: None,
        };
        if !Arc::ptr_eq(&shown_answer, &page.response) {
            let shown = self.paging.items.list(&mask.scope(&page.scope))?.into_owned();
            if shown.len() != page.items()?.len() {
                return Err(ListError::Unreachable("which items it has depends on a secret"));
            }
            page.shown_items = Some(shown);
        }
        Ok(Some(page))
    }
}

impl Page<'_> {
    /// The page's items. They are borrowed where possible, since copying a page costs about as much as
    /// parsing it.
    pub fn items(&self) -> Result<Cow<'_, [Value]>, ListError> {
        match self.copied_items.as_ref().and_then(|items| items.json.as_array()) {
            Some(items) => Ok(items.into()),
            None => Ok(self.paging.items.list(&self.scope)?),
        }
    }

    /// The list's scope with this page's answer.
    pub fn scope(&self) -> &Scope {
        &self.scope
    }

    /// The list's scope with this page's answer, and `item` as `it`.
    pub fn scope_of(&self, position: usize, item: &Value) -> Scope {
        let shown = self.shown_items.as_ref().and_then(|items| items.get(position).cloned());
        self.scope.clone().with(Var::It, Data::derived(item.clone(), shown))
    }
}
