//! Reading a list to its end, or saying why that could not be done.

use std::borrow::Cow;
use std::collections::HashSet;
use std::sync::Arc;

use ifmatch_vault::Digest;
use serde_json::Value;

use super::provider::{Provider, ReadError};
use crate::base::to_json;
use crate::policy::{
    BuildError, Data, EvalError, Next, Paging, Read, Request, Response, Scope, Var, Verdict,
};

/// One page at a time, so that a long list is never held whole.
pub struct Pages<'a> {
    provider: &'a Provider,
    read: &'a Read,
    paging: &'a Paging,
    scope: &'a Scope,
    first: Request,
    next: Option<Request>,
    asked: HashSet<Digest>,
    /// Whether the next page is worked out from this one's `items`, which must then be copied.
    turns_by_items: bool,
}

pub struct Page<'a> {
    pub request: Request,
    pub response: Arc<Response>,
    paging: &'a Paging,
    scope: Scope,
    copied_items: Option<Arc<Data>>,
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
        first: Request,
    ) -> Self {
        let (next, turns_by_items) = (Some(first.clone()), read.uses().has(Var::Items));
        Self { provider, read, paging, scope, next, first, asked: HashSet::new(), turns_by_items }
    }

    /// `None` only when the policy's own rule says that the list has ended. An empty page does not end it.
    pub async fn next(&mut self) -> Result<Option<Page<'a>>, ListError> {
        let Some(request) = self.next.take() else { return Ok(None) };
        if !self.asked.insert(Digest::of(to_json(&request))) {
            return Err(ListError::Loop);
        }
        let number = self.asked.len();
        if number > self.provider.limits().pages {
            return Err(ListError::TooLong(self.provider.limits().pages));
        }
        let answer = self
            .provider
            .read(&self.read.request, &request)
            .await
            .map_err(|error| ListError::Page(number, error))?;
        if answer.verdict != Verdict::Accepted {
            return Err(ListError::Page(number, ReadError::refused(&answer.response)));
        }
        let scope = self.scope.clone().with_response(answer.response.clone());
        let (mut turning, mut copied_items) = (scope.clone().with_json(Var::Page, number), None);
        if self.turns_by_items {
            let items = Data::new(self.paging.items.list(&scope)?.into_owned());
            turning = turning.with(Var::Items, copied_items.insert(items).clone());
        }
        match self.read.next(&self.first, &turning)? {
            Next::Page(next) => self.next = Some(next),
            Next::End => {}
            Next::Unreachable(why) => return Err(ListError::Unreachable(why)),
        }
        Ok(Some(Page { request, response: answer.response, paging: self.paging, scope, copied_items }))
    }
}

impl Page<'_> {
    /// Borrowed where they can be, since copying a page costs about as much as parsing it.
    pub fn items(&self) -> Result<Cow<'_, [Value]>, ListError> {
        match self.copied_items.as_ref().and_then(|items| items.json.as_array()) {
            Some(items) => Ok(items.into()),
            None => Ok(self.paging.items.list(&self.scope)?),
        }
    }

    /// With this page's answer, and `item` as `it`.
    pub fn scope_of(&self, item: &Value) -> Scope {
        self.scope.clone().with_json(Var::It, item.clone())
    }
}
