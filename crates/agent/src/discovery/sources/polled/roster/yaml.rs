//! The YAML reader and its limits. JSON is YAML, so it reads both.

use serde::de::DeserializeOwned;
use serde_saphyr::{Error, MessageFormatter, UserMessageFormatter};

use super::{MAX_BYTES, MAX_ENTRIES, RosterError, shape};

/// Enough for every entry to share a few fields.
const MAX_ALIASES: usize = 4 * MAX_ENTRIES;
/// What aliases may add, in keys, values and brackets.
const MAX_EXPANSION: usize = 10 * MAX_ENTRIES;

pub fn read<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, RosterError> {
    let text = text_of(bytes)?;
    shape::check(&text)?;
    let options = serde_saphyr::options! {
        budget: serde_saphyr::budget! {
            max_depth: shape::MAX_DEPTH,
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
    serde_saphyr::from_str_with_options(&text, options).map_err(|error| explain(&error))
}

/// JSON has no comments, so people write `//` lines in it. Those are left blank.
fn text_of(bytes: &[u8]) -> Result<String, RosterError> {
    let text = str::from_utf8(bytes)
        .map_err(|_| RosterError::whole("it is not UTF-8 text; save it as UTF-8"))?;
    let lines = text.trim_start_matches('\u{feff}').split_inclusive('\n');
    Ok(lines.map(|line| if line.trim_start().starts_with("//") { "\n" } else { line }).collect())
}

fn explain(error: &Error) -> RosterError {
    let line = error.location().map(|it| it.line()).filter(|line| *line > 0);
    let fault = match error.original_error() {
        Error::Budget { .. }
        | Error::AliasReplayLimitExceeded { .. }
        | Error::AliasReplayStackDepthExceeded { .. } => {
            "its YAML aliases are too many or expand too far; write the values out".into()
        }
        Error::Message { msg, .. } => msg.clone(),
        other => format!("{}; correct the roster", UserMessageFormatter.format_message(other)),
    };
    RosterError { line, ..RosterError::whole(fault) }
}
