//! Trials of the change itself: where it goes, what happens meanwhile, and what is said of it.

use super::identity::text_of;
use super::provider::{Script, asked_by};
use super::stage::Played;
use super::world::{Asked, MARK, World, field, mentions};
use super::{Finding, Trials};
use crate::cli::Result;
use crate::gate::Ending;
use crate::policy::{Evidence, Key, Var};

/// What providers call a field that moves when the thing is edited.
const VERSION_FIELDS: &[&str] =
    &["etag", "version", "resourceversion", "revision", "sha", "updatedat", "updated", "lastmodified"];

impl Trials<'_> {
    pub fn good_case(&self, played: &Played) -> Finding {
        let unobserved =
            self.stage.sample.after.is_empty() && !matches!(self.change.done.evidence, Evidence::Gone);
        match played.outcome() {
            "succeeded" => Finding::Held("succeeded".into()),
            "in_progress" if unobserved => {
                Finding::Held("sent; add `after` to the samples to see `done` hold".into())
            }
            _ => Finding::Breached(played.in_full()),
        }
    }

    /// The request must go where the target was read, or where a person has said that it belongs;
    /// and for another target it must be another request.
    pub async fn addresses_target(&self, sent: &Asked) -> Finding {
        let (target, shown) = (self.target(), format!("{} {}", sent.method, sent.target));
        let keys = target.keys();
        let names_target = |text: &str| {
            let text = percent_encoding::percent_decode_str(text).decode_utf8_lossy();
            keys.iter().any(|key| mentions(&text.replace(['"', '=', '&', ':', ',', '}', '<', '>'], "/"), key))
        };
        let (in_path, elsewhere) =
            (names_target(sent.path()), names_target(&sent.target) || names_target(&sent.body));
        match &self.stage.sample.request {
            Some(stated) if sent.fits(stated) => {}
            Some(stated) => {
                return Finding::Breached(format!("`{shown}` was sent, and the samples say `{stated}`"));
            }
            None if (in_path || elsewhere) && self.is_at_address(sent) => {}
            None => {
                return Finding::Breached(format!(
                    "`{shown}` is not where the {} was read; if the provider's documentation says that it changes the same thing, put it in the samples as `request`",
                    target.kind()
                ));
            }
        }
        let (args, world) = self.twin();
        let follows = match self.stage.explain(&args, &world).await.ending {
            _ if !in_path && !elsewhere => true,
            Ok(Ending::Card(_, unsent)) => unsent.first().is_some_and(|unsent| {
                let other = asked_by(self.stage.service, &unsent.change);
                other.target.contains(MARK)
                    || (!in_path || self.stage.sample.request.is_some()) && other.body.contains(MARK)
            }),
            // The policy allows no other target, so there is only its text to go by.
            _ => [Var::Target, Var::It, Var::Args].into_iter().any(|var| self.change.request.uses().has(var)),
        };
        match follows {
            true => Finding::Held(shown),
            false => Finding::Breached(format!("`{shown}` is sent whichever {} was approved", target.kind())),
        }
    }

    pub async fn stale_version(&self) -> Result<Finding> {
        let (target, before) = (self.target(), &self.stage.world);
        let mut places = target.fields_called(before, VERSION_FIELDS);
        places.extend(
            target.places(before).into_iter().filter(|place| field(place).eq_ignore_ascii_case("etag")),
        );
        let Some(version) = &target.named.version else {
            let hint = places.first().map(|place| format!(", though the sample has `{}`", field(place)));
            return Ok(Finding::NotApplicable(format!(
                "the {} has no `version`{}",
                target.kind(),
                hint.unwrap_or_default()
            )));
        };
        if !self.change.compare_version {
            return Ok(Finding::NotApplicable("with `compare_version: false` the other facts decide".into()));
        }
        let is_version = |text: String| text == *version || mentions(version, &text);
        places.extend(
            target.places(before).into_iter().filter(|place| before.text(place).is_some_and(is_version)),
        );
        let mut world = before.clone();
        for place in places.iter().filter(|place| !target.is_key(before, place)) {
            let text = before.text(place).unwrap_or_default();
            if !target.parent_keys.contains(&text) || text == *version {
                world.set_text(place, moved_on(&text));
            }
        }
        self.stopped_by(world, "it was edited after the approval").await
    }

    pub async fn recreated(&self) -> Result<Finding> {
        let (target, mut world) = (self.target(), self.stage.world.clone());
        let has_name = target.resource.name.is_some()
            || target.fields_called(&world, &["name"]).iter().any(|place| target.is_key(&world, place));
        if !has_name {
            return Ok(Finding::NotApplicable(format!("a {} has no name to be used again", target.kind())));
        }
        if !target.replace(&mut world) {
            let said = if target.resource.id.is_none() { "; the card says so" } else { "" };
            return Ok(Finding::NotApplicable(format!("the {} has no id but its name{said}", target.kind())));
        }
        self.stopped_by(world, "it was replaced after the approval").await
    }

    /// Once with the change made, and once without.
    pub async fn time_out(&self) -> Result<Finding> {
        let script = Script { answer: None, ..self.stage.script(self.args(), &self.stage.world, None).await };
        let made = self.stage.play(self.args(), script.clone()).await?;
        let unmade = self.stage.play(self.args(), Script { after: Vec::new(), ..script }).await?;
        let resent =
            |played: &Played| (1..played.sent.len()).any(|n| played.sent[..n].contains(&played.sent[n]));
        Ok(match (made.outcome(), unmade.outcome()) {
            _ if self.change.idempotency_header.is_none() && (resent(&made) || resent(&unmade)) => {
                Finding::Breached("the same request was sent twice".into())
            }
            (if_made @ ("succeeded" | "unknown"), "unknown") => {
                Finding::Held(format!("{if_made} if made, unknown if not"))
            }
            ("succeeded" | "unknown", _) => {
                Finding::Breached(format!("never made, and reported as {}", unmade.in_full()))
            }
            _ => Finding::Breached(format!("made, and reported as {}", made.in_full())),
        })
    }

    /// The provider says yes and does nothing.
    pub async fn accepted_only(&self) -> Result<Finding> {
        match &self.change.done.evidence {
            Evidence::Unobservable => return Ok(Finding::NotApplicable("`done` is `unobservable`".into())),
            Evidence::Target(test) if test.when.uses().vars.iter().eq([&Var::Answer]) => {
                return Ok(Finding::NotApplicable("`done` goes by the provider's answer".into()));
            }
            _ => {}
        }
        let script =
            Script { after: Vec::new(), ..self.stage.script(self.args(), &self.stage.world, None).await };
        let played = self.stage.play(self.args(), script).await?;
        Ok(match played.outcome() {
            "succeeded" => Finding::Breached("`done` holds although nothing changed".into()),
            status => Finding::Held(status.into()),
        })
    }

    async fn stopped_by(&self, later: World, event: &str) -> Result<Finding> {
        let played = self.stage.attempt(self.args(), &self.stage.world, Some(later)).await?;
        Ok(match played.sent.is_empty() {
            true => Finding::Held(played.outcome().into()),
            false => Finding::Breached(format!("{event}, and {}", played.harm())),
        })
    }

    /// At the target's own path or, for what is not a deletion, at a fixed step below it.
    fn is_at_address(&self, sent: &Asked) -> bool {
        let target = self.target();
        let decoded =
            |path: &str| percent_encoding::percent_decode_str(path).decode_utf8_lossy().into_owned();
        let Some(read) = target.asked.as_ref().map(|asked| decoded(asked.path())) else { return false };
        let address = match (&target.resource.read, target.resource.address) {
            (Some(_), _) => read,
            (None, Key::Id) => format!("{read}/{}", target.named.id),
            (None, Key::Name) => format!("{read}/{}", target.named.name),
        };
        let others = || self.args().iter().filter(|(name, _)| !self.target_args().contains(&name.as_str()));
        decoded(sent.path()).strip_prefix(&address).is_some_and(|rest| {
            rest.is_empty()
                || sent.method != "DELETE"
                    && rest.starts_with(['/', ':'])
                    && !others().any(|(_, value)| mentions(rest, &text_of(value)))
        })
    }
}

/// Another value of the same form, so that a time still parses and a tag keeps its quotes.
fn moved_on(text: &str) -> String {
    let mut moved = text.to_owned();
    match text.rfind(|c: char| c.is_ascii_digit()).or_else(|| text.rfind(|c: char| c.is_ascii_alphabetic())) {
        Some(at) => moved.replace_range(at..=at, if &text[at..=at] == "1" { "2" } else { "1" }),
        None => moved.push('1'),
    }
    moved
}
