//! A change's `done`: the evidence that shows whether the change took effect.

use std::sync::Arc;
use std::time::Duration;

use super::cursor::{Cursor, DAY};
use super::expr::Expr;
use super::grammar;
use super::names::{Names, UseRecord, Uses};
use super::read::{Consumer, Read};
use super::request::Defaults;
use super::scope::Var;
use super::template::Text;

const DEFAULT_WITHIN: Duration = Duration::from_secs(10 * 60);

#[derive(Debug)]
pub struct Done {
    pub evidence: Evidence,
    pub within: Duration,
    /// Says, of a target that is still there, what the change is waiting for.
    pub pending: Option<Text>,
}

#[derive(Debug)]
pub enum Evidence {
    Unobservable,
    Gone,
    /// A condition over the target, read again.
    Target(DoneTest),
    /// A condition over another read, made once or for `each` of a list.
    Elsewhere {
        read: Box<Read>,
        each: Option<Expr>,
        proof: DoneTest,
    },
}

/// The conditions that show that a change happened, or that the provider recorded its failure.
#[derive(Debug)]
pub struct DoneTest {
    pub when: Expr,
    pub failed: Option<Expr>,
}

impl Done {
    pub(super) fn load(
        at: &Cursor<'_>,
        names: &Names,
        defaults: &Arc<Defaults>,
        has_idempotency_key: bool,
    ) -> Option<Self> {
        // `done: X` is short for `done: { when: X }`.
        let fields = if at.is_map() { Some(at.fields(&grammar::DONE)?) } else { None };
        let get = |key| fields.as_ref()?.get(key);
        let within = get("within").and_then(|at| at.duration(7 * DAY)).unwrap_or(DEFAULT_WITHIN);
        let when = match &fields {
            Some(fields) => fields.need("when")?,
            None => *at,
        };
        let read = get("read");
        let each = get("each");
        let failed = get("failed");
        let pending = get("pending").and_then(|at| match read {
            Some(_) => at.key_error("`pending` looks at the target, so it cannot stand beside `read`"),
            None => at.text_template(&names.constants().with(&[Var::It])),
        });

        if !when.text()?.contains("${") {
            if read.is_some() || each.is_some() || failed.is_some() {
                return at.error("`read`, `each` and `failed` need `when` to be an expression");
            }
            let is_gone = when.word(&[("gone", true), ("unobservable", false)])?;
            let evidence = if is_gone { Evidence::Gone } else { Evidence::Unobservable };
            return Some(Self { evidence, within, pending });
        }

        let names = names.with(&[Var::Answer]).with_if(has_idempotency_key, Var::IdempotencyKey);
        let Some(read) = read else {
            if each.is_some() {
                return at.error("`each` needs a `read`");
            }
            let test = DoneTest::load(&when, failed, &names)?;
            return Some(Self { evidence: Evidence::Target(test), within, pending });
        };
        let each = each.and_then(|at| at.expr(&names));
        let read = read.fields(&grammar::POLL).and_then(|fields| Read::load(&fields, &names, defaults));
        // If the read failed to load, assume that it pages, so that a use of `items` is not reported too.
        let is_paged = read.as_ref().is_none_or(|read| read.paging.is_some());
        let used_by_test = UseRecord::default();
        let names = names.with_if(is_paged, Var::Items).recording_in(&used_by_test);
        let test = DoneTest::load(&when, failed, &names);
        let mut read = read?;
        read.consumer = Consumer::Result(used_by_test);
        Some(Self {
            evidence: Evidence::Elsewhere { read: Box::new(read), each, proof: test? },
            within,
            pending,
        })
    }

    /// Returns the variables that checking the outcome will need, so that they can be stored with the intent.
    pub fn uses(&self) -> Uses {
        let mut uses = Uses::default();
        let test = match &self.evidence {
            Evidence::Unobservable | Evidence::Gone => return uses,
            Evidence::Target(test) => test,
            Evidence::Elsewhere { read, each, proof } => {
                uses.add(&read.uses());
                if let Some(each) = each {
                    uses.add(&each.uses);
                }
                proof
            }
        };
        uses.add(&test.when.uses);
        if let Some(failed) = &test.failed {
            uses.add(&failed.uses);
        }
        uses
    }
}

impl DoneTest {
    fn load(when: &Cursor<'_>, failed: Option<Cursor<'_>>, names: &Names) -> Option<Self> {
        let names = names.with_response();
        let failed = failed.and_then(|at| at.expr(&names));
        Some(Self { when: when.expr(&names)?, failed })
    }
}
