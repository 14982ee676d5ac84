//! Reading from the provider on behalf of one call, and remembering for the audit log what it said.

use std::sync::Arc;

use serde_json::{Map, Value};
use tokio::sync::SemaphorePermit;

use super::refusal::{Code, Refusal};
use super::trail::Trail;
use crate::policy::{Read, Request, RequestTemplate, Response, Scope, Var, Verdict};
use crate::upstream::{Answer, Page, Pages, Provider, ReadError, Slots};

#[derive(Clone, Copy)]
pub(super) struct Resolver<'a> {
    pub provider: &'a Provider,
    /// The agent's part of the provider's slots. Finding out what a change did is not charged to it.
    pub share: Option<&'a Slots>,
    pub trail: &'a Trail,
}

impl Resolver<'_> {
    /// Makes `reads` in order, and returns the scope with each as `reads.NAME`.
    pub async fn more_reads(&self, reads: &[(String, Read)], mut scope: Scope) -> Result<Scope, Refusal> {
        let mut done = Map::new();
        for (name, read) in reads {
            let (response, items) =
                self.read_whole(read, &scope).await.and_then(|found| found.map_err(Refusal::from)).map_err(
                    |mut refusal| {
                        refusal.cause = format!("the read `{name}` failed: {}", refusal.cause);
                        refusal
                    },
                )?;
            let mut json = response.to_json();
            json["items"] = items.into();
            done.insert(name.clone(), json);
            scope = scope.with_json(Var::Reads, done.clone());
        }
        Ok(scope)
    }

    /// The last answer and, for a read that pages, all its items. The inner error is "not there".
    pub async fn read_whole(
        &self,
        read: &Read,
        scope: &Scope,
    ) -> Result<Result<(Arc<Response>, Option<Vec<Value>>), ReadError>, Refusal> {
        let first = read.request.render(scope)?;
        let Some(paging) = &read.paging else {
            let Answer { response, verdict } = self.read(&read.request, &first).await?;
            return Ok(if verdict == Verdict::Accepted {
                Ok((response, None))
            } else {
                Err(ReadError::refused(&response))
            });
        };
        let mut pages = Pages::new(self.provider, read, paging, scope, first);
        let (mut last, mut items, mut bytes) = (None, Vec::new(), 0);
        while let Some(page) = self.next_page(&mut pages).await? {
            self.hold(&page, &mut bytes)?;
            items.extend_from_slice(&page.items()?);
            last = Some(page.response);
        }
        Ok(Ok((last.ok_or_else(unparsable)?, Some(items))))
    }

    /// Pages that are held at once count as one answer.
    pub fn hold(&self, page: &Page<'_>, held_bytes: &mut usize) -> Result<(), Refusal> {
        let most = self.provider.limits().answer_bytes;
        *held_bytes += page.response.body.len();
        if *held_bytes > most {
            let cause = format!("a list's pages together are over the limit `answer_bytes` of {most}");
            return Err(Refusal::new(Code::IncompleteListing, cause));
        }
        Ok(())
    }

    pub async fn next_page<'p>(&self, pages: &mut Pages<'p>) -> Result<Option<Page<'p>>, Refusal> {
        let _slot = self.take_turn().await?;
        Ok(pages.next().await?.inspect(|page| self.heard(&page.request, &page.response)))
    }

    pub fn heard(&self, request: &Request, response: &Arc<Response>) {
        self.trail.heard(request, response, self.provider.service.request_id(response));
    }

    pub async fn read(&self, template: &RequestTemplate, request: &Request) -> Result<Answer, Refusal> {
        let _slot = self.take_turn().await?;
        let answer = self.provider.read(template, request).await?;
        self.heard(request, &answer.response);
        Ok(answer)
    }

    async fn take_turn(&self) -> Result<Option<SemaphorePermit<'_>>, ReadError> {
        let slot = match self.share {
            Some(share) => Some(share.take(self.provider.service.timeout).await?),
            None => None,
        };
        self.trail.asking();
        Ok(slot)
    }
}

pub(super) fn unparsable() -> Refusal {
    Refusal::new(
        Code::UpstreamError,
        "the provider's answer is compressed, nested more than 64 deep, or not in the format that the policy expects",
    )
}
