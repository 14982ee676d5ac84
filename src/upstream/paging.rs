//! Reading a list to its end, or saying why that could not be done.

use std::borrow::Cow;
use std::collections::HashSet;
use std::sync::Arc;

use ifmatch_vault::Digest;
use serde_json::Value;

use super::provider::{Provider, ReadError};
use crate::base::to_json;
use crate::policy::{BuildError, EvalError, Next, Paging, Read, Request, Response, Scope, Var, Verdict};

/// One page at a time, so that a long list is never held whole.
pub struct Pages<'a> {
    provider: &'a Provider,
    read: &'a Read,
    paging: &'a Paging,
    scope: &'a Scope,
    first: Request,
    next: Option<Request>,
    asked: HashSet<Digest>,
}

pub struct Page<'a> {
    pub request: Request,
    pub response: Arc<Response>,
    paging: &'a Paging,
    scope: Scope,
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
        Self { provider, read, paging, scope, next: Some(first.clone()), first, asked: HashSet::new() }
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
        let page = Page { request, response: answer.response, paging: self.paging, scope };
        let mut turning = page.scope.clone().with_json(Var::Page, number);
        if self.read.uses().has(Var::Items) {
            turning = turning.with_json(Var::Items, page.items()?.into_owned());
        }
        match self.read.next(&self.first, &turning)? {
            Next::Page(next) => self.next = Some(next),
            Next::End => {}
            Next::Unreachable(why) => return Err(ListError::Unreachable(why)),
        }
        Ok(Some(page))
    }
}

impl Page<'_> {
    /// Borrowed where they can be, since copying a page costs about as much as parsing it.
    pub fn items(&self) -> Result<Cow<'_, [Value]>, ListError> {
        Ok(self.paging.items.list(&self.scope)?)
    }

    /// With this page's answer, and `item` as `it`.
    pub fn scope_of(&self, item: &Value) -> Scope {
        self.scope.clone().with_json(Var::It, item.clone())
    }
}
