//! The `meshjoin` command. Unlike the library, it reads the environment, handles signals and logs.

mod approve;
mod args;
mod audit;
#[cfg(feature = "controller")]
mod backup;
mod ca;
mod config;
#[cfg(feature = "controller")]
mod demo;
mod discover;
mod environment;
#[cfg(feature = "workload")]
mod fetch;
mod guard;
mod handler;
mod join;
mod label;
mod log;
mod members;
mod names;
mod outbox;
mod output;
#[cfg(feature = "http")]
mod page;
mod process;
mod reach;
mod recv;
mod reset;
mod resolve;
mod resume;
mod revoke;
mod root;
mod run;
mod secret;
mod send;
mod service;
mod status;
mod token;
mod watch;

use std::process::ExitCode;

use args::Command;
use environment::Environment;
use meshjoin_agent::store::StoreError;
use meshjoin_proto::{control::members::Ending, identity::redact_tokens};

use crate::admin::Failure;

type Outcome = Result<(), Failure>;

/// Runs the `meshjoin` command with this process's arguments. Unlike the rest of the library, it
/// reads the environment, handles signals and logs.
pub fn run_command() -> ExitCode {
    // The packaged service has CAP_CHOWN, and no program that it runs is to inherit that.
    let _ = rustix::thread::clear_ambient_capability_set();
    if let [_, flag, program, arguments @ ..] = &std::env::args_os().collect::<Vec<_>>()[..]
        && flag == guard::FLAG
    {
        guard::run(program, arguments);
        return ExitCode::SUCCESS;
    }
    let matches = match args::command().try_get_matches() {
        Ok(matches) => matches,
        Err(error) => return args::explain(&error),
    };
    let failure =
        args::parse(&matches).and_then(|(command, own, json)| dispatch(command, own, json)).err();
    if let Some(Failure { message, .. }) = failure.as_ref().filter(|it| !it.message.is_empty()) {
        output::note(format_args!("error: {}", redact_tokens(message)));
    }
    log::flush();
    failure.map_or(ExitCode::SUCCESS, |it| it.code.into())
}

fn dispatch(command: Command, matches: &clap::ArgMatches, json: bool) -> Outcome {
    let environment = || Environment::gather(matches, json);
    match command {
        #[cfg(feature = "controller")]
        Command::Demo => demo::run(&environment()?),
        Command::Run => run::run(&environment()?),
        Command::Join(args) => join::run(&environment()?, &args),
        Command::Status => status::run(&environment()?),
        Command::Members(args) => members::run(&environment()?, args),
        Command::Label(args) => label::run(&environment()?, args),
        #[cfg(feature = "http")]
        Command::Page(args) => page::run(&environment()?, &args),
        Command::Outbox => outbox::run(&environment()?),
        Command::Discover(args) => discover::run(&environment()?, &args),
        Command::Watch => watch::run(&environment()?),
        Command::Secret(args::SecretCommand::New { output }) => {
            secret::run(json, output.as_deref())
        }
        Command::Token(command) => token::run(&environment()?, command),
        Command::Approve(args) => approve::run(&environment()?, args),
        Command::Revoke(args) => revoke::run(
            &environment()?,
            args.whom,
            Ending { free_name: false, keep_secret: args.keep_secret },
        ),
        Command::Forget(args) => {
            revoke::run(&environment()?, args, Ending { free_name: true, keep_secret: true })
        }
        Command::Ca(command) => ca::run(&environment()?, &command),
        Command::Service(command) => service::run(&environment()?, command),
        Command::Names(command) => names::run(&environment()?, command),
        Command::Root(command) => root::run(&environment()?, &command),
        Command::Resolve(args) => resolve::run(&environment()?, args),
        #[cfg(feature = "workload")]
        Command::Fetch(args) => fetch::run(&environment()?, args),
        Command::Audit(args) => audit::run(&environment()?, args),
        Command::Send(args) => send::run(&environment()?, args),
        Command::Recv(args) => recv::run(&environment()?, &args),
        Command::Resume(args) => resume::run(&environment()?, args),
        #[cfg(feature = "controller")]
        Command::Backup(args) => backup::take(&environment()?, &args),
        #[cfg(feature = "controller")]
        Command::Restore(args) => backup::restore(&environment()?, &args),
        Command::Config(args::ConfigCommand::Check) => config::run(&environment()?),
        Command::Reset(args) => reset::run(&environment()?, &args),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut args::command(), "meshjoin", &mut script);
            output::write(&script)
        }
        Command::ManPages { dir } => {
            let written = std::fs::create_dir_all(&dir)
                .and_then(|()| clap_mangen::generate_to(args::command(), &dir));
            Ok(written.map_err(StoreError::io("write to", &dir))?)
        }
    }
}
