//! The command line. Settings become flags from the catalogue.

use std::{path::PathBuf, process::ExitCode};

use clap::{
    Arg, ArgAction, ArgMatches, CommandFactory, FromArgMatches, Parser, Subcommand,
    error::ErrorKind,
};

use super::{
    approve, audit, backup, ca, discover, join, output, recv, reset, resume, revoke, send, token,
};
use crate::{
    admin::Failure,
    config::{CATALOGUE, Kind, Setting},
    identity::redact_tokens,
};

/// Flags that every command shows. The other settings are shown where they matter.
const ALWAYS_SHOWN: [&str; 1] = ["state_dir"];
const DISCOVER_SHOWS: [&str; 4] = ["parent", "multicast", "interface", "discovery_port"];

const EXIT_CODES: &str = "Exit codes:
  0  done                  4  refused: secret, name or revocation
  1  failed or unhealthy   5  the parent failed this node's checks
  2  bad usage or setting  6  waiting for approval
  3  no parent reached";

const ABOUT_SETTINGS: &str = "Each setting is also a key in the settings file, and a variable such as \
MESHJOIN_STATE_DIR. Secrets have no flag: set MESHJOIN_DISCOVERY_SECRET_AGENT, _REGION or _GLOBAL, or use a file.";

/// Joins machines into a mesh with one secret, and keeps their certificates fresh
#[derive(Parser)]
#[command(name = "meshjoin", version, after_help = EXIT_CODES, args_override_self = true)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    /// Print JSON
    #[arg(long, global = true)]
    json: bool,
    /// The settings file; by default /etc/meshjoin/config.toml, if it exists
    #[arg(long, global = true, value_name = "FILE")]
    config: Option<PathBuf>,
}

#[derive(Subcommand)]
pub enum Command {
    /// Show a small mesh form on this machine, then clean up
    Demo,
    /// Run this node until it is stopped
    Run,
    /// Enroll, or refresh trust and renew if due, then exit
    Join(join::Args),
    /// Show this node's identity, parent, certificate and problems
    Status,
    /// List a controller's members, or with --region those of one of a global's regions
    Members,
    /// List the controllers that answer
    Discover(discover::Args),
    /// Print candidates and members as JSON lines: the present, then changes
    Watch,
    /// Make secrets
    #[command(subcommand)]
    Secret(SecretCommand),
    /// Show, make and end a controller's join tokens
    #[command(subcommand)]
    Token(token::Command),
    /// Admit a node that is waiting for approval
    Approve(approve::Args),
    /// Cut off a member, or with --region a region, and bar its key for good
    Revoke(revoke::Args),
    /// Revoke a member, or with --region a region, and free its name
    Forget(revoke::Args),
    /// Manage the region's CA
    #[command(subcommand)]
    Ca(ca::Command),
    /// Show who joined, was refused, renewed or revoked
    Audit(audit::Args),
    /// Send a message, and return once it is stored
    Send(send::Args),
    /// Print this node's messages, acknowledging each once it is written out
    Recv(recv::Args),
    /// Let a sender that was stopped for storage send again
    Resume(resume::Args),
    /// Write a running controller's state to an encrypted file
    Backup(backup::Args),
    /// Put a controller from a backup into an unused state directory
    Restore(backup::Args),
    /// Check the settings
    #[command(subcommand)]
    Config(ConfigCommand),
    /// Drop this node's identity
    Reset(reset::Args),
    /// Print a completion script for a shell
    Completions { shell: clap_complete::Shell },
    /// Write the manual pages into a directory
    ManPages { dir: PathBuf },
}

#[derive(Subcommand)]
pub enum SecretCommand {
    /// Print a new secret
    New {
        /// Write it to this file instead, unless that exists already
        #[arg(long, value_name = "FILE")]
        output: Option<PathBuf>,
    },
}

#[derive(Subcommand)]
pub enum ConfigCommand {
    /// Check the settings and print those in force, without secrets
    Check,
}

fn flag(setting: &Setting) -> Arg {
    let help = match setting.default {
        "" => setting.help.to_owned(),
        default => format!("{} [default: {default}]", setting.help),
    };
    let arg = Arg::new(setting.key)
        .long(setting.flag())
        .value_name(setting.value)
        .help(help)
        .help_heading("Settings");
    match setting.kind {
        Kind::List => arg.action(ArgAction::Append).allow_hyphen_values(setting.key == "on_change"),
        Kind::Switch => arg.num_args(0..=1).default_missing_value("true"),
        Kind::One | Kind::Secret => arg,
    }
}

/// Every command takes every setting, so that one set of flags finds a node for all of them.
fn with_settings(mut command: clap::Command) -> clap::Command {
    let name = command.get_name().to_owned();
    let shows_all = ["run", "join", "check", "restore"].contains(&&*name);
    let is_shown = |key| {
        shows_all
            || ALWAYS_SHOWN.contains(&key)
            || (name == "discover" && (DISCOVER_SHOWS.contains(&key) || key == "secret_file"))
            || (key == "region" && ["members", "revoke", "forget"].contains(&&*name))
    };
    for setting in CATALOGUE.iter().filter(|it| it.kind != Kind::Secret) {
        if command.get_arguments().all(|arg| arg.get_long() != Some(&setting.flag())) {
            command = command.arg(flag(setting).hide(!is_shown(setting.key)));
        }
    }
    let secret_file =
        Arg::new("secret_file").long("secret-file").value_name("FILE").help_heading("Settings");
    let help = "A file with the secret that this node joins with; - is standard input";
    command = command.arg(secret_file.help(help).hide(!is_shown("secret_file")));
    if shows_all {
        command = command.after_help(ABOUT_SETTINGS);
    }
    command.mut_subcommands(with_settings)
}

pub fn command() -> clap::Command {
    with_settings(Cli::command())
}

pub fn parse(matches: &ArgMatches) -> Result<(Command, bool), Failure> {
    let cli = Cli::from_arg_matches(matches).map_err(|error| Failure::new(2, error))?;
    Ok((cli.command, cli.json))
}

/// Prints help or a usage error. clap quotes what was typed, which may be a secret.
pub fn explain(error: &clap::Error) -> ExitCode {
    if matches!(error.kind(), ErrorKind::DisplayHelp | ErrorKind::DisplayVersion) {
        let _ = error.print();
        return ExitCode::SUCCESS;
    }
    let mut message = redact_tokens(&error.to_string());
    let arguments: Vec<_> =
        std::env::args_os().skip(1).map(|it| it.to_string_lossy().into_owned()).collect();
    for word in arguments
        .iter()
        .flat_map(|it| it.split('='))
        .filter(|it| (it.len() >= 32 || it.contains("://")) && !it.starts_with("--"))
    {
        message = message.replace(word, "<hidden>");
    }
    if message.contains("'--discovery-secret-") {
        message = format!(
            "error: a secret cannot be a flag, because other users can read it there\n\n{ABOUT_SETTINGS}"
        );
    }
    output::note(message.trim_end());
    2.into()
}
