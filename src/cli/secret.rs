//! `meshjoin secret new`

use std::path::Path;

use meshjoin_agent::store::write_private;
use meshjoin_proto::identity::Secret;
use zeroize::Zeroizing;

use super::{Outcome, output, token};

pub fn run(as_json: bool, file: Option<&Path>) -> Outcome {
    let secret = Secret::generate().expose_token();
    match file {
        None => return token::print(as_json, "secret", &secret),
        // What was encrypted under the old one would be lost with it.
        Some(path) if path.exists() => {
            output::note(format_args!("{} exists, and is kept", path.display()))
        }
        Some(path) => write_private(path, Zeroizing::new(format!("{}\n", *secret)).as_bytes())?,
    }
    Ok(())
}
