//! `meshjoin outbox`

use meshjoin_proto::{control::commands::Command, identity::Label, wire::Unread};

use super::{Environment, Outcome, output};
use crate::admin::Outbox;

pub fn run(environment: &Environment) -> Outcome {
    environment.report(&environment.ask(Command::Outbox)?, |Outbox { unread, unknown, inbox }| {
        let row = |it: &Unread| [it.to.to_string(), it.count.to_string(), it.waits_in.to_string()];
        let mut text = match unread.is_empty() {
            true => "No message of this node is waiting.".into(),
            false => output::table(["TO", "UNREAD", "WAITS IN"], unread.iter().map(row)),
        };
        if !unknown.is_empty() {
            let names: Vec<_> = unknown.iter().map(Label::as_str).collect();
            text += &format!("\nMore may wait in {}, which could not be asked.", names.join(", "));
        }
if *inbox > 0 {
            text += &format!("\nThis node's own inbox has {inbox}. A message that could not be delivered comes back there as a notice; see `meshjoin recv --timeout 2s`.");
        }
        text
    })
}
