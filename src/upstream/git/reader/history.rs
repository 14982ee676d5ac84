//! The commits that a ref gains and loses.

use std::collections::{HashSet, VecDeque};

use gix_hash::ObjectId;

use super::objects::{Objects, PackId};
use super::{Doubt, Lines};

#[derive(Default)]
pub struct Walk {
    /// Nearest to the start first.
    pub commits: Vec<ObjectId>,
    pub lines: Lines,
    /// Where it ended. Each of these is a start or a parent of one of `commits`, so it is proven to be an ancestor.
    pub boundary: Vec<ObjectId>,
    /// Those of all of `commits`.
    parents: HashSet<ObjectId>,
    /// One of `commits` has no parent.
    has_root: bool,
}

pub struct Gained {
    pub walk: Walk,
    /// The commits at the provider on which the pushed ones rest.
    pub at_provider: Vec<ObjectId>,
}

/// The commits that `new` has and `base` does not. Some may be at the provider already, on another branch.
pub fn gained(objects: &mut Objects<'_>, new: ObjectId, base: Option<ObjectId>) -> Result<Gained, Doubt> {
    let mut walk = only_in_pushed_pack(objects, new, base)?;
    let at_provider = walk.boundary.clone();
    let others: Vec<_> = at_provider.iter().copied().filter(|id| Some(*id) != base).collect();
    if !others.is_empty() {
        let fetched = objects.fetch_history(&others, base.as_slice())?;
        let of_base = Walk::new(objects, &[fetched], &at_provider, base.as_slice())?.boundary;
        // One walk over both packs gives the same order, whichever of the commits the provider has.
        let both: Vec<_> = objects.pushed().into_iter().chain([fetched]).collect();
        walk = Walk::new(objects, &both, &[new], &of_base)?;
    }
    Ok(Gained { walk, at_provider })
}

/// The commits of `old` that are neither ancestors of those `kept` at the provider, nor among those `gained`.
pub fn lost(
    objects: &mut Objects<'_>,
    old: ObjectId,
    kept: &[ObjectId],
    gained: &[ObjectId],
) -> Result<Vec<String>, Doubt> {
    let pack = objects.fetch_history(&[old], kept)?;
    Ok(Walk::new(objects, &[pack], &[old], &[kept, gained].concat())?.lines.finish())
}

/// What a merge into `base` would start from, given the commits of `base` on which a new ref rests: the one that has
/// all the others among its ancestors. If there is no such one it is `base`, which leaves out no file that a merge
/// could change.
pub fn fork(
    objects: &mut Objects<'_>,
    shared: &[ObjectId],
    base: Option<ObjectId>,
) -> Result<Option<ObjectId>, Doubt> {
    let [first, others @ ..] = shared else { return Ok(None) };
    if others.is_empty() {
        return Ok(Some(*first));
    }
    if base.is_some_and(|base| shared.contains(&base)) {
        return Ok(base);
    }
    let pack = objects.fetch_history(others, &[*first])?;
    let beyond_first = Walk::new(objects, &[pack], others, &[*first])?;
    let before_first: HashSet<_> = beyond_first.boundary.iter().filter(|id| *id != first).collect();
    let is_newest = |id: &&ObjectId| !before_first.contains(id) && !beyond_first.parents.contains(*id);
    match shared.iter().filter(is_newest).collect::<Vec<_>>()[..] {
        [newest] => Ok(Some(*newest)),
        _ => Ok(base),
    }
}

pub fn line(id: ObjectId, subject: &str) -> String {
    format!("{} {subject}", id.to_hex_with_len(10))
}

/// Walks the pushed pack from `new`. A pack may also hold commits that `base` has, and the walk ends at those.
fn only_in_pushed_pack(
    objects: &mut Objects<'_>,
    new: ObjectId,
    base: Option<ObjectId>,
) -> Result<Walk, Doubt> {
    let Some(pack) = objects.pushed() else { return Ok(Walk { boundary: vec![new], ..Walk::default() }) };
    let walk = Walk::new(objects, &[pack], &[new], base.as_slice())?;
    let Some(base) = base else { return Ok(walk) };
    let all_descend_from_base = walk.boundary == [base] && !walk.has_root;
    if all_descend_from_base || objects.commit(base)?.parents.is_empty() {
        return Ok(walk);
    }
    let known = objects.known_to_provider(&walk.commits, base)?;
    if known.is_empty() {
        return Ok(walk);
    }
    let mut ends = Walk::new(objects, &[pack], &known, &[base])?.commits;
    ends.push(base);
    Walk::new(objects, &[pack], &[new], &ends)
}

impl Walk {
    /// Follows parents from `starts`, for as long as the commits are in `packs` and are not one of `ends`.
    fn new(
        objects: &mut Objects<'_>,
        packs: &[PackId],
        starts: &[ObjectId],
        ends: &[ObjectId],
    ) -> Result<Self, Doubt> {
        let ends: HashSet<_> = ends.iter().collect();
        let mut walk = Self::default();
        let mut seen: HashSet<_> = starts.iter().copied().collect();
        let mut waiting = VecDeque::from(starts.to_vec());
        while let Some(id) = waiting.pop_front() {
            let commit = if ends.contains(&id) { None } else { objects.commit_in(packs, id)? };
            let Some(commit) = commit else {
                walk.boundary.push(id);
                continue;
            };
            walk.commits.push(id);
            walk.lines.push(line(id, &commit.subject));
            walk.has_root |= commit.parents.is_empty();
            walk.parents.extend(&commit.parents);
            waiting.extend(commit.parents.into_iter().filter(|parent| seen.insert(*parent)));
        }
        Ok(walk)
    }
}
