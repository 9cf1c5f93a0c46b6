//! `meshjoin watch`

use super::{Environment, Outcome, output, process};
use crate::admin::Request;

pub fn run(environment: &Environment) -> Outcome {
    process::block_on(async {
        let mut channel = environment.client().open(&Request::Watch).await?;
        loop {
            output::say_json(&channel.recv::<serde_json::Value>().await?)?;
        }
    })
}
