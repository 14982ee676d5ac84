//! A card on a terminal.

use anstyle::Style;

use super::output::{BOLD, DIM, RED, YELLOW};
use crate::operator::view::{CardView, Row, Tone};

/// Each line begins with the card's own border, which its inert text cannot imitate.
pub fn render(card: &CardView) -> String {
    let edge = if card.irreversible { RED } else { YELLOW };
    let mut text = format!("{edge}┌{edge:#} {BOLD}{}{BOLD:#}\n", card.headline);
    let mut add = |row: &Row, folded: bool| {
        let style = match row.tone {
            _ if folded => DIM,
            Tone::Plain => Style::new(),
            Tone::Warning => YELLOW,
            Tone::Danger => RED,
            Tone::Unverified => Style::new().italic(),
        };
        let unverified = if row.tone == Tone::Unverified { " (unverified)" } else { "" };
        for (n, line) in row.lines.iter().enumerate() {
            let label = if n == 0 { row.label } else { "" };
            text += &format!(
                "{edge}│{edge:#} {DIM}{label:<13}{DIM:#} {style}{line}{style:#}{DIM}{unverified}{DIM:#}\n"
            );
        }
    };
    card.rows.iter().for_each(|row| add(row, false));
    card.details.iter().for_each(|row| add(row, true));
    text + &format!("{edge}└{edge:#}")
}
