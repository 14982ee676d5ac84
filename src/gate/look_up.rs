//! Finding things in a list, by a key that is not their address or because they have no `read`.

use std::collections::HashMap;

use tokio::task::coop::consume_budget;

use super::reading::Resolver;
use super::refusal::{Code, Refusal};
use super::resolve::{Wanted, it_of, key_of, no_identity};
use super::trail::Step;
use crate::base::text::inert;
use crate::policy::{Key, Resource, Scope};
use crate::upstream::Pages;

/// As much of a match as is needed later.
#[derive(Clone)]
pub(super) enum Listed {
    /// Where to read it.
    Address(String),
    /// It has no `read`, so this is all there is: `it`, with the page that it came in.
    Item(Scope),
}

struct Match {
    id: Option<String>,
    listed: Listed,
}

impl Resolver<'_> {
    /// Reads the list to its end. Each of `wanted` has one exact match in it, or none.
    pub async fn look_up(
        &self,
        resource: &Resource,
        place: &Scope,
        wanted: &[Wanted],
    ) -> Result<Vec<Option<Listed>>, Refusal> {
        let key = wanted.first().map_or(resource.address, |wanted| wanted.lead(resource).0);
        let (list, paging) = resource.listing().ok_or_else(|| {
            Refusal::invalid(format!(
                "a {} can only be found by its {}",
                resource.kind,
                resource.address.word()
            ))
        })?;
        let folded = |wanted: &Wanted| resource.fold(key, wanted.lead(resource).1).into_owned();
        let mut matches: HashMap<String, Option<Match>> =
            wanted.iter().map(|wanted| (folded(wanted), None)).collect();
        let mut pages = Pages::new(self.provider, list, paging, place, list.request.render(place)?);
        let mut held_bytes = 0;
        while let Some(page) = self.next_page(&mut pages).await? {
            let mut is_held = false;
            for item in page.items()?.iter() {
                // Lets other calls run during a long page.
                consume_budget().await;
                let item = page.scope_of(item);
                let value = key_of(resource, key, &item).map(|value| resource.fold(key, &value).into_owned());
                if value.as_ref().is_ok_and(|value| !matches.contains_key(value))
                    || self.belongs(resource, &item).await?.is_none()
                {
                    continue;
                }
                let value = value.map_err(|error| no_identity(resource, &error))?;
                self.trail.show(|| Step::Listed { key, it: it_of(&item), page: page.response.clone() });
                let found = Match::new(resource, item)?;
                if let Some(Some(other)) = matches.get(&value) {
                    same_or_ambiguous(resource, &value, [other, &found])?;
                }
                is_held |= matches!(found.listed, Listed::Item(_));
                matches.insert(value, Some(found));
            }
            if is_held {
                self.hold(&page, &mut held_bytes)?;
            }
        }
        let listed = |wanted| Some(matches.get(&folded(wanted))?.as_ref()?.listed.clone());
        Ok(wanted.iter().map(listed).collect())
    }
}

impl Match {
    fn new(resource: &Resource, item: Scope) -> Result<Self, Refusal> {
        let id = key_of(resource, Key::Id, &item).ok();
        let listed = match resource.read {
            Some(_) => Listed::Address(
                key_of(resource, resource.address, &item).map_err(|error| no_identity(resource, &error))?,
            ),
            None => Listed::Item(item),
        };
        Ok(Self { id, listed })
    }
}

/// A list that shifts between pages may show one object twice. Two objects are a refusal.
fn same_or_ambiguous(resource: &Resource, name: &str, matches: [&Match; 2]) -> Result<(), Refusal> {
    match matches.map(|found| found.id.as_deref()) {
        [Some(a), Some(b)] if a == b && resource.id.is_some() => Ok(()),
        ids => {
            let ids: Vec<_> = ids.iter().flatten().map(|id| inert(id, 200)).collect();
            let cause = format!(
                "more than one {} is called `{}`, among them `{}`",
                resource.kind,
                inert(name, 200),
                ids.join("` and `")
            );
            Err(Refusal::new(Code::AmbiguousTarget, cause))
        }
    }
}
