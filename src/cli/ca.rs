//! `meshjoin ca`

use meshjoin_proto::{
    control::{commands, rotation::Rotation},
    identity::TrustMode,
};

use super::{Environment, Outcome, output};

pub(super) const NEW_ROOT: &str = "\nThe root was on the controller's disk too, and is new. Give outside software `meshjoin root show` again, or have `meshjoin root request` signed again. Take a backup, so that a restore keeps it.";

#[derive(clap::Subcommand)]
pub enum Command {
    /// Publish a new CA, which signs after one certificate lifetime
    Rotate {
        /// After a leak of this controller's disk: replace its CA, keys and secrets at once
        #[arg(long)]
        now: bool,
    },
}

pub fn run(environment: &Environment, &Command::Rotate { now }: &Command) -> Outcome {
    environment.report(&environment.ask(commands::Command::CaRotate { at_once: now })?, |Rotation { ca, signs_from, suspended, has_new_root }| {
        if !now {
            return format!("Published CA {ca}, which signs from {signs_from} ({}).", output::relative(*signs_from));
        }
        let is_direct = environment.remembered().home().is_some_and(|it| it.trust == TrustMode::Direct);
        let mut text = match is_direct {
            true => "The region's former certificates have left the bundles.".into(),
            false => format!("Published CA {ca}, which signs from now. The older ones leave the bundles once the online members have renewed."),
        };
        text += "\nThis controller has new keys and secrets, and its limited tokens are void; `meshjoin token show` prints the new secret.";
        if *has_new_root {
            text += NEW_ROOT;
        }
        for tier in suspended {
            text += &format!("\nThe {tier} secret comes from the settings, and is suspended until you change it there.");
        }
        text
    })
}
