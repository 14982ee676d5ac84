//! Every bound on input and work that an operator can set.

use std::str::FromStr;
use std::time::Duration;

macro_rules! limits {
    ($($(#[doc = $doc:literal])+ $name:ident = $default:expr;)+) => {
        /// A refusal names the limit as it is spelt here, which is also how `--limit` takes it.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub struct Limits {
            $($(#[doc = $doc])+ pub $name: usize,)+
        }

        impl Default for Limits {
            fn default() -> Self {
                Self { $($name: $default,)+ }
            }
        }

        impl Limits {
            pub const NAMES: &[&str] = &[$(stringify!($name)),+];

            fn field(&mut self, name: &str) -> Option<&mut usize> {
                match name {
                    $(stringify!($name) => Some(&mut self.$name),)+
                    _ => None,
                }
            }
        }
    };
}

limits! {
    /// The size of a request's body.
    proposal_bytes = 1 << 20;
    /// How deeply a request's JSON may nest.
    proposal_depth = 32;
    /// The size of one answer from a provider.
    answer_bytes = 16 << 20;
    /// The memory that providers' answers may take together, in MiB.
    memory_mib = 192;
    /// The size of one file, in MiB.
    file_mib = 5 << 10;
    /// What one agent's files take of the spool, in MiB.
    agent_spool_mib = 10 << 10;
    /// What all files take of the spool, in MiB.
    spool_mib = 20 << 10;
    /// Files that one agent has in the spool.
    agent_files = 128;
    /// Streams that one agent has open.
    agent_streams = 16;
    /// How long an upload or a stream may go without a byte.
    idle_seconds = 60;
    /// The memory of a process that reads git packs, in MiB. Two run at once for each service.
    pack_reader_mib = 128;
    /// The time that it may take.
    pack_reader_seconds = 60;
    /// Pages in one list.
    pages = 1_000;
    /// Targets in one change or selection.
    targets = 10_000;
    /// Targets in one change whose resource has no `read`. Each has the whole list read again.
    listed_targets = 100;
    /// Cards and pending sessions that one agent has open.
    open_cards = 100;
    /// Sessions that one agent has open.
    sessions = 10_000;
    /// The size of a policy file.
    policy_bytes = 4 << 20;
    /// Calls by one agent in a minute. Zero is no limit.
    calls_per_minute = 0;
    /// Requests that one agent has under way or waiting. Each 4 KiB of a body counts as one more.
    agent_calls = 4_096;
    /// What one agent's cards may add to the ledger and the audit log in an hour.
    card_bytes_per_hour = 128 << 20;
    /// What all of one agent's calls may add to the audit log in an hour.
    log_bytes_per_hour = 1 << 30;
    /// Requests under way to one service.
    service_calls = 64;
    /// Threads that serve agents, and as many again for large answers. A single thread has the lowest cost per call.
    threads = 1;
    /// How long a finished action stays in the ledger.
    retention_hours = 24 * 7;
}

impl Limits {
    pub fn idle_time(&self) -> Duration {
        Duration::from_secs(self.idle_seconds as u64)
    }

    /// Applies one `NAME=VALUE`.
    pub fn set(&mut self, setting: &str) -> Result<(), String> {
        let (name, value) = setting.split_once('=').ok_or("write a limit as NAME=VALUE")?;
        let Some(field) = self.field(name) else {
            return Err(format!("unknown limit `{name}`; {}", super::text::suggest(name, Self::NAMES)));
        };
        *field = match u32::from_str(value) {
            Ok(0) if name != "calls_per_minute" => {
                return Err(format!("the limit `{name}` must be at least 1"));
            }
            Ok(number) => number as usize,
            Err(_) => return Err(format!("the limit `{name}` takes a whole number below 2^32")),
        };
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_limit_is_set_by_name_or_refused_with_advice() {
        let mut limits = Limits::default();
        limits.set("pages=5").unwrap();
        assert_eq!(limits.pages, 5);
        assert!(limits.set("page=5").unwrap_err().contains("did you mean `pages`"));
        for bad in ["pages", "pages=0", "pages=-1", "pages=1k"] {
            assert!(limits.set(bad).is_err(), "{bad}");
        }
    }
}
