//! The YAML reader and its limits. JSON is YAML, so it reads both.

use serde::de::DeserializeOwned;
use serde_saphyr::{Error, MessageFormatter, UserMessageFormatter, budget::BudgetBreach};

use super::{MAX_BYTES, MAX_ENTRIES, RosterError};

const MAX_DEPTH: usize = 32;
/// Enough for every entry to share a few fields.
const MAX_ALIASES: usize = 4 * MAX_ENTRIES;
/// What aliases may add, in keys, values and brackets.
const MAX_EXPANSION: usize = 20 * MAX_ENTRIES;

pub fn read<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, RosterError> {
    let options = serde_saphyr::options! {
        budget: serde_saphyr::budget! {
            max_depth: MAX_DEPTH,
            flow_nesting_limit: MAX_DEPTH,
            max_aliases: MAX_ALIASES,
            max_anchors: MAX_ALIASES,
            max_merge_keys: MAX_ALIASES,
            max_recorded_anchor_events: MAX_EXPANSION,
            max_total_scalar_bytes: 4 * MAX_BYTES,
            // The size limit bounds these. The defaults would refuse a long, legal roster.
            max_events: usize::MAX,
            max_nodes: usize::MAX,
            enforce_alias_anchor_ratio: false,
        },
        alias_limits: serde_saphyr::alias_limits! { max_total_replayed_events: MAX_EXPANSION },
        emit_comments: false,
        with_snippet: false,
    };
    serde_saphyr::from_reader_with_options(bytes, options).map_err(|error| explain(&error))
}

fn explain(error: &Error) -> RosterError {
    let line = error.location().map(|it| it.line()).filter(|line| *line > 0);
    let fault = match error.original_error() {
        Error::Budget { breach: BudgetBreach::Depth { .. }, .. } => {
            format!("it is nested more than {MAX_DEPTH} levels deep; flatten it")
        }
        Error::Budget { .. }
        | Error::AliasReplayLimitExceeded { .. }
        | Error::AliasReplayStackDepthExceeded { .. } => {
            "its YAML aliases are too many or expand too far; write the values out".into()
        }
        Error::IOError { .. } => "it is not UTF-8 text; save it as UTF-8".into(),
        Error::Message { msg, .. } => msg.clone(),
        other => format!("{}; correct the roster", UserMessageFormatter.format_message(other)),
    };
    RosterError { line, ..RosterError::whole(fault) }
}
