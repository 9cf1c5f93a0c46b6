//! `meshjoin backup` and `meshjoin restore`

use std::{
    fs::File,
    io::{self, Read},
    path::{Path, PathBuf},
    time::SystemTime,
};

use meshjoin_agent::{
    Clock, input,
    store::{StoreError, folder_of, write_private},
};
use meshjoin_proto::{
    control::recovery::KeyChange,
    identity::{Blob, SecretKey, Tier, Time},
    ledger::Backup,
    state::StoredState,
    trust::Statement,
};
use serde_json::json;
use zeroize::Zeroizing;

use super::{Environment, Outcome, process};
use crate::{
    Config,
    admin::{Failure, Request},
    config::{ConfigError, read_secret},
    node::backups::{self, Restored},
};

#[derive(clap::Args)]
pub struct Files {
    /// The backup
    file: PathBuf,
    /// A file with the secret that encrypts it, as from `meshjoin secret new`; - is standard input
    #[arg(long, value_name = "FILE")]
    key_file: PathBuf,
}

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    files: Files,
    /// The region's key file until now, which --key-file replaces at once
    #[arg(long, value_name = "FILE")]
    old_key_file: Option<PathBuf>,
    /// Replace a key file that is lost; members accept the new one after 30 days
    #[arg(long, conflicts_with = "old_key_file")]
    lost_key: bool,
}

#[derive(clap::Args)]
pub struct RestoreArgs {
    #[command(flatten)]
    files: Files,
    /// The old disk may be in other hands: believe nothing that it signed after the backup
    #[arg(long)]
    stolen: bool,
    /// Only open and check the backup. Use this for a drill: a real restore takes the region over
    #[arg(long, conflicts_with = "stolen")]
    check: bool,
}

fn read_key(flag: &str, path: &Path) -> Result<SecretKey, ConfigError> {
    read_secret(path).map(|it| it.key).map_err(|fault| ConfigError::new(format!("{flag}: {fault}")))
}

/// The ledger's settings, and no join secret.
fn config(environment: &Environment) -> Result<Config, ConfigError> {
    environment
        .settings
        .without_secrets_of(&Tier::WITH_SECRET)
        .resolve(environment.state_dir.clone())
}

/// A slip of the arguments must not replace the key file, another region's backup, or anything else.
fn check_replaceable(path: &Path, keys: &[&SecretKey], own: &StoredState) -> Outcome {
    let refuse = |what| {
        Err(Failure::new(2, format!("{} exists and is {what}; name another file", path.display())))
    };
    let held = match path.is_file().then(|| read_backup(path)) {
        Some(Ok(held)) if Backup::is_one(&held) => held,
        Some(Ok(held)) if !held.is_empty() => return refuse("not a backup"),
        None if path.exists() => return refuse("not a backup"),
        None if !folder_of(path).is_dir() => {
            return Err(Failure::new(
                2,
                format!(
                    "there is no folder {}; create it, or name another file",
                    folder_of(path).display()
                ),
            ));
        }
        _ => return Ok(()),
    };
    let root = |record: &StoredState| record.home().map(Statement::root);
    match keys.iter().find_map(|key| Backup::open(&held, key).ok()) {
        None => refuse("a backup that this key file does not open"),
        Some(it) if own.home().is_some() && root(&it.record) != root(own) => {
            refuse("the backup of another region")
        }
        Some(_) => Ok(()),
    }
}

pub fn take(
    environment: &Environment,
    Args { files: Files { file, key_file }, old_key_file, lost_key }: &Args,
) -> Outcome {
    let key = read_key("--key-file", key_file)?;
    let old_key = old_key_file.as_ref().map(|it| read_key("--old-key-file", it)).transpose()?;
    let remembered = environment.remembered();
    check_replaceable(file, &Vec::from_iter(old_key.iter().chain([&key])), &remembered)?;
    let request = Request::Backup {
        key: key.expose().into(),
        old_key: old_key.as_ref().map(|it| it.expose().into()),
        is_key_lost: *lost_key,
    };
    let taken = process::block_on(async {
        let Some(mut channel) = environment.client().open_if_started(&request).await? else {
            return Ok(None);
        };
        let sealed: Blob = channel.recv().await?;
        write_private(file, &sealed)?;
        channel.send(&()).await?;
        channel.recv::<Option<Time>>().await.map(|counts_from| Some((sealed.len(), counts_from)))
    })?;
    let (bytes, counts_from) = match taken {
        Some(taken) => taken,
        None if remembered.role.is_none() => {
            return Err(Failure::new(1, environment.client().not_running()));
        }
        None => {
            let change = old_key
                .map(KeyChange::From)
                .or(lost_key.then_some(KeyChange::Lost))
                .unwrap_or_default();
            // The key file is compared with each join secret that this user can read.
            let whole = environment.settings.resolve(environment.state_dir.clone());
            let sealed = backups::take(
                &whole.or_else(|_| config(environment))?,
                key,
                change,
                Clock::new(SystemTime::now),
                |bytes| write_private(file, bytes),
            )?;
            (sealed.bytes.len(), sealed.counts_from())
        }
    };
    let mut text = format!(
        "Wrote {} ({}). It stays good through every rollover.\nThe key file alone can take this region over: keep it off this machine, and apart from the backup.",
        file.display(),
        bytesize::ByteSize(bytes as u64)
    );
    if let Some(time) = counts_from {
        text += &waiting_key(time);
    } else if old_key_file.is_some() {
        text += "\nBackups under the old key file no longer restore.";
    }
    environment.report(
        &json!({ "file": file.to_string_lossy(), "bytes": bytes, "counts_from": counts_from }),
        |_| text,
    )
}

fn waiting_key(counts_from: Time) -> String {
    format!(
        "\nThis key file replaces a lost one, so members refuse a restore by it until 30 days after they have heard of it: {counts_from} at the earliest."
    )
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

pub fn restore(
    environment: &Environment,
    RestoreArgs { files, stolen, check }: &RestoreArgs,
) -> Outcome {
    let (key, clock) = (read_key("--key-file", &files.key_file)?, Clock::new(SystemTime::now));
    let config = (!check).then(|| config(environment)).transpose()?;
    let file = read_backup(&files.file).map_err(StoreError::io("read", &files.file))?;
    let restored = match config {
        Some(config) => process::become_owner(&config)
            .and_then(|()| Ok(backups::restore(&config, &file, &key, *stolen, clock)?))?,
        None => backups::check(&environment.remembered(), &file, &key, clock)?,
    };
    environment.report(&restored, |Restored { name, region, taken_at, members, has_recovery_key, counts_from, has_dropped_cas, has_new_root }| {
        let mut text = match (check, stolen) {
            (true, _) => format!("The backup of {name}.{region} opens and restores. It is of {taken_at}, with {members} members. Nothing has changed."),
            (_, false) => format!("Restored {name}.{region} as of {taken_at}. Start it with `meshjoin run`.\nMembers return by themselves, with what has happened since. Limited tokens are void."),
            (_, true) => format!("Restored {name}.{region} as of {taken_at}, with new keys and secrets. Start it with `meshjoin run`.\nMembers that the backup lists return by themselves. Others wait for `meshjoin approve`, and so do those that you or the thief have revoked since: check first that it was not you, and compare each id in `meshjoin members` with the machine's own.\nThen take a new backup, since this one knows nothing of the theft."),
        };
        if *has_dropped_cas && !stolen {
            text += "\nThe other controller may have renewed a member that is revoked here, so each member's certificate verifies again only once it has returned.";
        }
        if *has_new_root {
            text += super::ca::NEW_ROOT;
        }
        if let Some(time) = counts_from {
            text += &waiting_key(*time);
        }
        if !has_recovery_key {
            text += "\nIt is of version 1, which had no recovery key, so it carries the region on only if there has been no rollover since. Take a new backup.";
        }
        text
    })
}
