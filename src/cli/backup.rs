//! `meshjoin backup` and `meshjoin restore`

use std::{
    fs::File,
    io::{self, Read},
    path::{Path, PathBuf},
    time::SystemTime,
};

use meshjoin_agent::{
    Clock, input,
    store::{StoreError, write_private},
};
use meshjoin_proto::{
    identity::{Blob, SecretKey, Tier},
    ledger::Backup,
};
use serde_json::json;
use zeroize::Zeroizing;

use super::{Environment, Outcome, process};
use crate::{
    admin::{Failure, OperatorRequest, Request},
    config::{ConfigError, read_secret},
    node::offline,
};

#[derive(clap::Args)]
pub struct Args {
    /// The backup
    file: PathBuf,
    /// A file with the secret that encrypts it, as from `meshjoin secret new`; - is standard input
    #[arg(long, value_name = "FILE")]
    key_file: PathBuf,
}

impl Args {
    fn key(&self) -> Result<SecretKey, ConfigError> {
        read_secret(&self.key_file)
            .map(|it| it.key)
            .map_err(|fault| ConfigError::new(format!("--key-file: {fault}")))
    }
}

/// A slip of the arguments must not replace the key file, or anything else, with a backup.
fn check_replaceable(path: &Path) -> Outcome {
    let start = || read_start(&mut File::open(path)?);
    let is_other = match path.is_file() {
        true => start().is_ok_and(|it| !it.is_empty() && !Backup::is_one(&it)),
        false => path.exists(),
    };
    if is_other {
        Err(Failure::new(
            2,
            format!("{} exists and is not a backup; name another file", path.display()),
        ))
    } else {
        Ok(())
    }
}

pub fn take(environment: &Environment, args: &Args) -> Outcome {
    let request = Request::Operator(OperatorRequest::Backup { key: args.key()?.expose().into() });
    check_replaceable(&args.file)?;
    let bytes = process::block_on(async {
        let mut channel = environment.client().open(&request).await?;
        let sealed: Blob = channel.recv().await?;
        write_private(&args.file, &sealed)?;
        channel.send(&()).await?;
        channel.recv::<()>().await.map(|()| sealed.len())
    })?;
    let text = format!(
        "Wrote {} ({}). Keep the key file apart from it.",
        args.file.display(),
        bytesize::ByteSize(bytes as u64)
    );
    environment.report(&json!({ "file": args.file.to_string_lossy(), "bytes": bytes }), |_| text)
}

/// Of any other file only the start is read, which is enough to say that it is none.
fn read_backup(path: &Path) -> io::Result<Zeroizing<Vec<u8>>> {
    let mut file = File::open(path)?;
    let start = read_start(&mut file)?;
    match Backup::is_one(&start) {
        true if path.is_file() => input::read_file(path, Backup::MAX_BYTES),
        true => input::read(start.chain(file), Backup::MAX_BYTES),
        false => Ok(start.into()),
    }
}

fn read_start(file: &mut File) -> io::Result<Vec<u8>> {
    let mut start = Vec::new();
    file.take(64).read_to_end(&mut start).map(|_| start)
}

pub fn restore(environment: &Environment, args: &Args) -> Outcome {
    let (config, key) = (
        environment
            .settings
            .without_secrets_of(&Tier::WITH_SECRET)
            .resolve(environment.state_dir.clone())?,
        args.key()?,
    );
    let file = read_backup(&args.file).map_err(StoreError::io("read", &args.file))?;
    process::become_owner(&config)?;
    let (name, taken_at) = offline::restore(&config, &file, &key, Clock::new(SystemTime::now))?;
    environment.report(&json!({ "name": name.node, "region": name.region, "taken_at": taken_at }), |_| {
        format!(
            "Restored {name} as of {taken_at}. Start it with `meshjoin run`.\n\
             Its limited tokens are void. Its standing secrets are those of that time: rotate any that you have replaced since."
        )
    })
}
