//! `--limit`

use super::{Failure, Result};
use crate::base::Limits;

#[derive(clap::Args, Default)]
pub struct LimitFlags {
    /// Change a limit, such as policy_bytes=8000000
    #[arg(long = "limit", value_name = "NAME=VALUE", value_delimiter = ',')]
    limits: Vec<String>,
}

impl LimitFlags {
    /// The defaults, then each `NAME=VALUE` in `earlier`, then the flags.
    pub fn over(self, earlier: impl IntoIterator<Item = String>) -> Result<Limits> {
        let mut limits = Limits::default();
        earlier
            .into_iter()
            .chain(self.limits)
            .try_for_each(|limit| limits.set(&limit))
            .map_err(Failure::usage)?;
        Ok(limits)
    }
}
