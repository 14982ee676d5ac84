//! Where in the samples each resolved thing stands.

use std::sync::Arc;

use serde_json::{Value, json};

use super::provider::asked_by;
use super::world::{Asked, MARK, Place, World, child, field};
use crate::gate::{Named, Step};
use crate::policy::{Key, Resource, Response, Service, scalar_text};

/// What providers call an immutable id, whatever the policy takes for one.
pub const ID_FIELDS: &[&str] = &["id", "uid", "uuid", "guid"];

pub struct Thing {
    pub resource: Arc<Resource>,
    pub named: Named,
    /// The request that read it, or else the one that listed it.
    pub asked: Option<Asked>,
    /// Its own read's whole answer.
    pub answer: Option<Place>,
    /// Its item in a list, and the key by which that was looked for.
    pub item: Option<(Place, Key)>,
    /// Itself, within the answer and within the list.
    pub objects: Vec<Place>,
    /// The answers to its resource's further reads.
    pub evidence: Vec<Place>,
    /// Each id and name by which its parent is known.
    pub parent_keys: Vec<String>,
}

impl Thing {
    /// The ancestors from the top down, and then the targets.
    pub fn all(service: &Service, target: &Arc<Resource>, world: &World, steps: &[Step]) -> Vec<Self> {
        let (mut things, mut reads, mut listed, mut proven_by) =
            (Vec::new(), Vec::new(), Vec::new(), Vec::new());
        for step in steps {
            match step {
                Step::Read { request, response } => reads.push((asked_by(service, request), response)),
                Step::Listed { key, it, page } => listed.push((*key, it, page)),
                Step::Test(test) if test.check == "proof" => {
                    let of_parent = test.values.iter().filter(|(name, _)| name.starts_with("parent."));
                    proven_by.extend(
                        of_parent.filter_map(|(_, value)| Some(scalar_text(value.as_ref()?)?.into())),
                    );
                }
                Step::Test(_) => {}
                Step::Resolved { named, it, answer } => {
                    let lineage = target.lineage();
                    let depth = things.len().min(lineage.len() - 1);
                    let resource = lineage[depth].clone();
                    let asked_for = |response: &Arc<Response>| {
                        reads.iter().find(|(_, read)| Arc::ptr_eq(read, response)).map(|(asked, _)| asked)
                    };
                    let locate = |within: &str, it: &Value| {
                        world.places(within).into_iter().find(|place| world.get(place) == it)
                    };
                    let asked = answer.as_ref().and_then(asked_for);
                    let answer =
                        asked.filter(|_| resource.read.is_some()).and_then(|asked| world.find(asked));
                    let item = listed.iter().rev().find_map(|(key, it, page)| {
                        let page = world.find(asked_for(page)?)?;
                        let value = if *key == Key::Id { &named.id } else { &named.name };
                        let has = |inner: &Place| world.text(inner).as_ref() == Some(value);
                        // An item that the policy reshapes is known by its key alone.
                        let by_key =
                            || Some(world.places(&page).into_iter().find(has)?.rsplit_once('/')?.0.into());
                        let place = locate(&page, it).or_else(by_key)?;
                        (listed.len() == 1 || world.places(&place).iter().any(has)).then_some((place, *key))
                    });
                    let own = answer.as_ref().map(|answer| locate(answer, it).unwrap_or(answer.clone()));
                    let further = reads.iter().rev().take(resource.reads.len());
                    let parent = depth.checked_sub(1).map(|above| &things[above]);
                    let parent_keys =
                        parent.into_iter().flat_map(Self::keys).chain(proven_by.drain(..)).collect();
                    things.push(Self {
                        named: named.clone(),
                        asked: asked.cloned(),
                        objects: own.into_iter().chain(item.clone().map(|(place, _)| place)).collect(),
                        evidence: further.filter_map(|(asked, _)| world.find(asked)).collect(),
                        resource,
                        answer,
                        item,
                        parent_keys,
                    });
                    if things.len() < lineage.len() {
                        listed.clear();
                    }
                }
            }
        }
        things
    }

    pub fn kind(&self) -> &str {
        &self.resource.kind
    }

    pub fn keys(&self) -> [String; 2] {
        [self.named.id.clone(), self.named.name.clone()]
    }

    /// Every value in its answer and its list item.
    pub fn places(&self, world: &World) -> Vec<Place> {
        let wholes = self.answer.iter().chain(self.item.iter().map(|(place, _)| place));
        let status = self.answer.as_ref().map(|answer| child(answer, "status"));
        wholes.flat_map(|whole| world.places(whole)).filter(|place| Some(place) != status.as_ref()).collect()
    }

    /// Whether this is its own id or name. A parent may have the same number, and then only the field tells.
    pub fn is_key(&self, world: &World, place: &str) -> bool {
        let Some(text) = world.text(place).filter(|text| self.keys().contains(text)) else { return false };
        let rules = [&self.resource.id, &self.resource.name].into_iter().flatten();
        let fields = rules.filter_map(|rule| Some(rule.source().strip_prefix("it")?.replace('.', "/")));
        !self.parent_keys.contains(&text)
            || fields
                .into_iter()
                .any(|path| self.objects.iter().any(|object| place == format!("{object}{path}")))
    }

    /// Its fields that have one of `names`, at its top or in its `metadata`.
    pub fn fields_called(&self, world: &World, names: &[&str]) -> Vec<Place> {
        let maps = self.objects.iter().flat_map(|object| [object.clone(), child(object, "metadata")]);
        let fields = maps.flat_map(|map| {
            let keys = world.get(&map).as_object().into_iter().flat_map(|fields| fields.keys());
            keys.map(|key| child(&map, key)).collect::<Vec<_>>()
        });
        let is_named = |place: &Place| names.contains(&&*field(place).to_lowercase().replace(['_', '-'], ""));
        fields.filter(|place| is_named(place) && world.text(place).is_some()).collect()
    }

    /// Takes it out of `world`, which is `before` less some other things.
    pub fn remove(&self, before: &World, world: &mut World) {
        self.answer.iter().for_each(|answer| world.set(answer, Some(json!({ "status": 404 }))));
        let Some((item, _)) = &self.item else { return };
        let Some((list, item)) = before.element(item) else { return world.set(item, None) };
        if let Some(place) = world.places(list).iter().find(|place| world.get(place) == before.get(item)) {
            world.set(place, None);
        }
    }

    /// Makes it another thing of the same name. False if nothing in the samples would tell the two apart.
    pub fn replace(&self, world: &mut World) -> bool {
        let before = world.clone();
        let own_id = |place: &Place| {
            self.is_key(&before, place) && before.text(place).as_ref() == Some(&self.named.id)
        };
        let ids =
            self.places(&before).into_iter().filter(own_id).chain(self.fields_called(&before, ID_FIELDS));
        for place in ids {
            if let Some(id) = before.text(&place).filter(|id| *id != self.named.name) {
                world.set_text(&place, id + MARK);
            }
        }
        *world != before
    }
}
