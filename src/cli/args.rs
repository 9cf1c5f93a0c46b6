//! The command line. Settings become flags from the catalogue.

use std::{path::PathBuf, process::ExitCode};

use clap::{
    Arg, ArgAction, ArgMatches, CommandFactory, FromArgMatches, Parser, Subcommand,
    error::{ContextKind, ErrorKind},
};
use meshjoin_proto::identity::{Label, redact_tokens};

#[cfg(feature = "controller")]
use super::backup;
use super::{
    approve, audit, ca, discover, join, label, members, names, output, recv, reset, resolve,
    resume, revoke, root, send, service, token,
};
use crate::{
    admin::Failure,
    config::{CATALOGUE, Kind, Setting},
};

const EXIT_CODES: &str = "Exit codes:
  0  done                  4  refused: secret, name or revocation
  1  failed or unhealthy   5  the parent failed this node's checks
  2  bad usage or setting  6  waiting for approval
  3  no parent reached";

const ABOUT_SETTINGS: &str = "Each setting is also a key in the settings file, and a variable such as \
MESHJOIN_STATE_DIR. Secrets have no flag: set MESHJOIN_DISCOVERY_SECRET_AGENT, _REGION or _GLOBAL, or use a file.";

/// The id of `--region` where that is not the setting.
pub const IN_REGION: &str = "in_region";

/// Joins machines into a mesh with one secret, and keeps their certificates fresh
#[derive(Parser)]
#[command(name = "meshjoin", version, after_help = EXIT_CODES)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    /// The settings file; by default /etc/meshjoin/config.toml, if it exists
    #[arg(long, global = true, value_name = "FILE", overrides_with = "config")]
    config: Option<PathBuf>,
}

#[derive(Subcommand)]
pub enum Command {
    /// Show a small mesh form on this machine, then clean up
    #[cfg(feature = "controller")]
    Demo,
    /// Run this node until it is stopped
    Run,
    /// Enroll, or refresh trust and renew if due, then exit
    Join(join::Args),
    /// Show this node's identity, parent, certificate and problems
    Status,
    /// List a controller's members, or with --all those of every region
    Members(members::Args),
    /// Set or remove a member's labels
    Label(label::Args),
    /// Print the private link to the status page; on an operator's machine, serve it until stopped
    #[cfg(feature = "http")]
    Page(super::page::Args),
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
    /// Cut off a stolen member, or with --region a region: bar its key, and suspend its secret
    Revoke(revoke::RevokeArgs),
    /// Revoke a member, or with --region a region, and free its name
    Forget(revoke::Args),
    /// Manage the region's CA
    #[command(subcommand)]
    Ca(ca::Command),
    /// Give members a certificate for a service, with the names that clients dial
    #[command(subcommand)]
    Service(service::Command),
    /// Manage the names and addresses that a region may sign beyond its own
    #[command(subcommand)]
    Names(names::Command),
    /// Show the root for outside software, or have your own CA sign it
    #[command(subcommand)]
    Root(root::Command),
    /// Print the addresses of an online member or service
    Resolve(resolve::Args),
    /// Show what this user gets from the workload socket, or why nothing; it also reads SPIFFE_ENDPOINT_SOCKET
    #[cfg(feature = "workload")]
    Fetch(super::fetch::Args),
    /// Show who joined, was refused, renewed or revoked
    Audit(audit::Args),
    /// Send a message to a member or a group, and return once it is stored
    Send(send::Args),
    /// Show who has not read this node's messages
    Outbox,
    /// Print this node's messages, or hand each to a program
    Recv(recv::Args),
    /// Let a sender that was stopped for storage send again
    Resume(resume::Args),
    /// Write a controller's state to an encrypted file, which stays good for ever
    #[cfg(feature = "controller")]
    Backup(backup::Args),
    /// Bring a region back from a backup, also from a thief
    #[cfg(feature = "controller")]
    Restore(backup::RestoreArgs),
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
        Kind::Switch => {
            arg.num_args(0..=1).default_missing_value("true").overrides_with(setting.key)
        }
        Kind::One | Kind::Url | Kind::Secret => arg.overrides_with(setting.key),
    }
}

/// The settings that a command uses besides `state_dir`. One that it would ignore is an error,
/// since `resume web1 --region east` must not pass for something that it is not.
fn uses(command: &str, key: &str) -> bool {
    match command {
        "run" | "join" | "check" => true,
        "discover" => {
            ["parent", "multicast", "interface", "discovery_port", "proxy"].contains(&key)
                || key.contains("secret")
        }
        "restore" => {
            ["role", "name", "region", "domain", "trust"].contains(&key)
                || key.starts_with("ledger_")
        }
        "backup" => key.starts_with("ledger_"),
        "fetch" => key == "workload_socket",
        "reset" => key == "certs_dir",
        "demo" => key.starts_with("log"),
        _ => false,
    }
}

fn with_flags(mut command: clap::Command) -> clap::Command {
    let name = command.get_name().to_owned();
    if !["run", "demo", "completions", "man-pages"].contains(&&*name) {
        let json = Arg::new("json").long("json").action(ArgAction::SetTrue).overrides_with("json");
        command = command.arg(json.help("Print JSON"));
    }
    let is_flag = |it: &&Setting| it.kind != Kind::Secret && it.key != "state_dir";
    command =
        command.args(CATALOGUE.iter().filter(is_flag).filter(|it| uses(&name, it.key)).map(flag));
    if uses(&name, "secret_file") {
        let file = Arg::new("secret_file").long("secret-file").value_name("FILE");
        let help = "A file with the secret that this node joins with; - is standard input";
        command = command
            .arg(file.help(help).help_heading("Settings").overrides_with("secret_file"))
            .after_help(ABOUT_SETTINGS);
    }
    command.mut_subcommands(with_flags)
}

pub fn command() -> clap::Command {
    let region = Arg::new(IN_REGION)
        .long("region")
        .value_name("REGION")
        .global(true)
        .value_parser(clap::value_parser!(Label));
    let region = region.help("Run it in that region, from a global or one of its operators");
    let relayed = [
        "members", "token", "approve", "audit", "ca", "label", "service", "names", "status",
        "send", "outbox",
    ];
    let command = relayed.into_iter().fold(with_flags(Cli::command()), |all, name| {
        all.mut_subcommand(name, |it| it.arg(region.clone()))
    });
    command.args(Setting::find("state_dir").map(|it| flag(it).global(true)))
}

/// Returns the command, its own flags, and whether JSON is wanted, which may be said before or
/// after each word of the command.
pub fn parse(matches: &ArgMatches) -> Result<(Command, &ArgMatches, bool), Failure> {
    let cli = Cli::from_arg_matches(matches).map_err(|error| Failure::new(2, error))?;
    let levels = || std::iter::successors(Some(matches), |it| Some(it.subcommand()?.1));
    let json = |level: &ArgMatches| level.try_get_one::<bool>("json").ok().flatten().copied();
    let (own, wants_json) =
        (levels().last().unwrap_or(matches), levels().any(|it| json(it) == Some(true)));
    if wants_json && json(own).is_none() {
        return Err(Failure::new(2, "this command prints no report; leave out --json"));
    }
    Ok((cli.command, own, wants_json))
}

/// What to do about a flag that another command would take.
fn advice(flag: &str) -> Option<&'static str> {
    let setting = CATALOGUE.iter().find(|it| flag.strip_prefix("--") == Some(&it.flag()))?;
    Some(match setting.key {
        "region" => {
            "where a command has it, it goes after the command's name; otherwise run this on its controller"
        }
        _ => "that is a setting of the node; give it after `meshjoin run` or `meshjoin join`",
    })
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
    let unknown = error.get(ContextKind::InvalidArg).map(ToString::to_string);
    let unknown =
        unknown.filter(|_| error.kind() == ErrorKind::UnknownArgument).unwrap_or_default();
    let command =
        error.get(ContextKind::InvalidSubcommand).map(ToString::to_string).unwrap_or_default();
    if let Some(feature) = missing_feature(&command) {
        message = format!(
            "error: `{command}` needs the feature `{feature}`, which this meshjoin was built without; use a full build"
        );
    } else if let Some(advice) = advice(&unknown) {
        message = format!("error: this command does not take {unknown}; {advice}");
    } else if unknown.starts_with("--discovery-secret-") {
        message = format!(
            "error: a secret cannot be a flag, because other users can read it there\n\n{ABOUT_SETTINGS}"
        );
    }
    output::note(message.trim_end());
    2.into()
}

/// The feature that has this command, unless it is built.
fn missing_feature(command: &str) -> Option<&'static str> {
    match command {
        "demo" | "backup" | "restore" if !cfg!(feature = "controller") => Some("controller"),
        "page" if !cfg!(feature = "http") => Some("http"),
        "fetch" if !cfg!(feature = "workload") => Some("workload"),
        _ => None,
    }
}
