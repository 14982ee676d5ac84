//! A card on a terminal.

use anstyle::Style;

use super::output::{BOLD, DIM, RED, YELLOW};
use crate::base::Clock;
use crate::base::text::inert;
use crate::operator::card::Card;
use crate::operator::view::{CardView, Row, Tone};

const LABEL_WIDTH: usize = 13;
const NARROWEST_TEXT: usize = 20;
/// For the card's last line and the question.
const LINES_BELOW: usize = 3;

/// Each line begins with the card's own border and the label's column. Long text is wrapped here,
/// since the terminal's own wrapping would let it start a line and pass for a row.
pub fn render(card: &CardView) -> String {
    let edge = if card.irreversible { RED } else { YELLOW };
    let size = rustix::termios::tcgetwinsize(std::io::stderr());
    let [columns, height] = size.map_or([0; 2], |size| [size.ws_col, size.ws_row]).map(|cells| match cells {
        0 => usize::MAX,
        cells => usize::from(cells),
    });
    let room = |indent| columns.saturating_sub(indent).max(NARROWEST_TEXT);
    let headline = |corner| {
        let parts = wrap(&card.headline, room(2)).into_iter().enumerate();
        let line =
            |(n, part)| format!("{edge}{}{edge:#} {BOLD}{part}{BOLD:#}\n", if n == 0 { corner } else { '┆' });
        parts.map(line).collect::<String>()
    };
    let draw = |row: &Row, folded: bool| {
        let style = match row.tone {
            _ if folded => DIM,
            Tone::Plain => Style::new(),
            Tone::Warning => YELLOW,
            Tone::Danger => RED,
            Tone::Unverified => Style::new().italic(),
        };
        let unverified = if row.tone == Tone::Unverified { " (unverified)" } else { "" };
        let (mut label, mut text) = (row.label, String::new());
        for line in &row.lines {
            for part in wrap(&format!("{line}{unverified}"), room(LABEL_WIDTH + 3)) {
                let label = std::mem::take(&mut label);
                text +=
                    &format!("{edge}│{edge:#} {DIM}{label:<LABEL_WIDTH$}{DIM:#} {style}{part}{style:#}\n");
            }
        }
        text
    };
    let mut text = headline('┌');
    text.extend(card.rows.iter().map(|row| draw(row, false)));
    text.extend(card.details.iter().map(|row| draw(row, true)));
    // Or an agent could scroll what matters out of sight with long arguments.
    if text.lines().count() + LINES_BELOW > height {
        text += &headline('├');
        let essential = |row: &&Row| ["Target", "Account", "Undo"].contains(&row.label);
        text.extend(card.rows.iter().filter(essential).map(|row| draw(row, false)));
    }
    text + &format!("{edge}└{edge:#}")
}

/// With its id, and where it stands.
pub fn render_standing(card: &Card) -> String {
    let minutes = card.expires_at.map(|time| time.duration_since(Clock::system().now()).as_mins());
    let until = match minutes {
        Some(..1) => " (under a minute left)".to_owned(),
        Some(minutes @ ..120) => format!(" ({minutes} min left)"),
        _ => String::new(),
    };
    format!("{} {}  {}{until}", render(&card.view), inert(card.id.as_str(), 100), card.standing)
}

/// Breaks at a space where there is one. Anything that may be two cells wide is counted as two.
fn wrap(mut text: &str, room: usize) -> Vec<&str> {
    let mut parts = Vec::new();
    loop {
        let mut width = 0;
        let overflows = |(_, c): &(usize, char)| {
            width += if *c < '\u{1100}' { 1 } else { 2 };
            width > room
        };
        let Some((end, _)) = text.char_indices().find(overflows) else { break };
        let (part, rest) = text.split_at(text[..end].rfind(' ').map_or(end, |space| space + 1));
        parts.push(part);
        text = rest;
    }
    parts.push(text);
    parts
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn wrapping_loses_nothing_and_overflows_nowhere() {
        assert_eq!(wrap("one two three", 8), ["one two ", "three"]);
        assert_eq!(wrap("abcdefghij", 4), ["abcd", "efgh", "ij"]);
        assert_eq!(wrap("本番環境", 5), ["本番", "環境"]);
    }
}
