//! The numbered steps from an empty database to today's ledger. A released one never changes.

use super::{
    Dialect, LedgerError, Txn,
    schema::{Table, tables},
};
use crate::identity::HostPort;

/// The number of the last migration.
pub const VERSION: u64 = MIGRATIONS.len() as u64;

struct Migration {
    tables: &'static [Table],
    /// Columns at the end of earlier tables, by the names of those.
    columns: &'static [Table],
    /// What else both databases get.
    common: &'static str,
    /// What only replicas need. None of it goes into a backup.
    postgres: &'static str,
    /// Brings what is stored up to date, also when it comes from an older backup.
    rewrite: fn(&mut Txn) -> Result<(), LedgerError>,
}

const MIGRATIONS: &[Migration] = &[
    Migration {
        // A member's `claim` is its name while it holds that.
        tables: tables! {
            documents {
                name: Text "PRIMARY KEY",
                body: Bytes "NOT NULL",
            }
            members {
                id: Bytes "PRIMARY KEY",
                name: Text "NOT NULL",
                claim: Text "UNIQUE",
                tier: Text "NOT NULL",
                root: Bytes "",
                standing: Text "NOT NULL",
                secret: Bytes "",
                address: Text "NOT NULL",
                joined_at: Integer "NOT NULL",
                last_seen: Integer "NOT NULL",
                leaves: Bytes "NOT NULL",
                roams: Integer "NOT NULL",
            }
            token_uses {
                id: Bytes "PRIMARY KEY",
                used: Integer "NOT NULL",
            }
            audit {
                seq: Integer "PRIMARY KEY",
                at: Integer "NOT NULL",
                event: Text "NOT NULL",
                name: Text "",
                id: Bytes "",
                address: Text "",
                detail: Text "NOT NULL",
            }
            mail {
                seq: Integer "PRIMARY KEY",
                queue: Text "NOT NULL",
                id: Bytes "NOT NULL",
                sender: Text "NOT NULL",
                recipient: Text "NOT NULL",
                about: Bytes "",
                since: Integer "NOT NULL",
                hops: Integer "NOT NULL",
                account: Text "NOT NULL",
                region_account: Text "",
                charge: Integer "NOT NULL",
                body: Bytes "NOT NULL",
            }
            mail_seen {
                seq: Integer "PRIMARY KEY",
                repeat_key: Bytes "NOT NULL UNIQUE",
            }
            accounts {
                name: Text "PRIMARY KEY",
                bytes: Integer "NOT NULL",
                warned: Integer "NOT NULL",
                was_over: Integer "NOT NULL",
                stopped: Integer "NOT NULL",
            }
            orders {
                seq: Integer "PRIMARY KEY",
                region: Text "NOT NULL",
                name: Text "NOT NULL",
                free_name: Integer "NOT NULL",
                at: Integer "NOT NULL",
            }
        },
        columns: &[],
        common: "
            CREATE INDEX lapsed_members ON members (name) WHERE claim IS NULL;
            CREATE INDEX roaming_members ON members (id) WHERE roams = 1;
            CREATE INDEX mail_by_queue ON mail (queue, seq, charge);
            CREATE INDEX mail_by_age ON mail (since);",
        postgres: r#"
            CREATE TABLE replicas (name TEXT COLLATE "C" PRIMARY KEY, seen_at TIMESTAMPTZ NOT NULL);
            CREATE TABLE links (replica TEXT COLLATE "C", id BYTEA, address TEXT COLLATE "C" NOT NULL,
                instance BIGINT NOT NULL, PRIMARY KEY (id, replica));
            CREATE TABLE statements (region TEXT COLLATE "C" PRIMARY KEY, seq BIGINT NOT NULL,
                body BYTEA NOT NULL);
            CREATE TABLE questions (id BIGINT PRIMARY KEY, region TEXT COLLATE "C" NOT NULL,
                question BYTEA NOT NULL, answer BYTEA, asked_at TIMESTAMPTZ NOT NULL DEFAULT now());"#,
        rewrite: |_| Ok(()),
    },
    // The authority is brought up to date at the start, since that takes the settings and a signature.
    Migration {
        // An ending without a key has the era before which it bars its name.
        tables: tables! {
            endings {
                id: Bytes "PRIMARY KEY",
                name: Text "",
                at: Integer "NOT NULL",
                era: Integer "",
            }
            runs {
                id: Integer "PRIMARY KEY",
                reached: Integer "NOT NULL",
                at: Integer "NOT NULL",
            }
            awaited {
                id: Bytes "NOT NULL",
                purpose: Text "NOT NULL",
            }
            commands {
                id: Bytes "PRIMARY KEY",
                at: Integer "NOT NULL",
                outcome: Bytes "NOT NULL",
            }
            inventories {
                root: Bytes "PRIMARY KEY",
                digest: Integer "NOT NULL",
                bytes: Integer "NOT NULL",
            }
            inventory {
                root: Bytes "NOT NULL",
                name: Text "NOT NULL",
                member: Bytes "NOT NULL",
            }
        },
        columns: tables! {
            members {
                notes: Bytes "",
            }
            orders {
                keep_secret: Integer "",
                actor: Text "",
            }
            audit {
                actor: Text "",
            }
        },
        common: "
            CREATE INDEX endings_by_name ON endings (name);
            DROP INDEX lapsed_members;
            CREATE INDEX lapsed_members ON members (name, standing) WHERE coalesce(claim, '') = '';
            CREATE INDEX members_by_root ON members (root) WHERE root IS NOT NULL;
            CREATE UNIQUE INDEX awaited_members ON awaited (purpose, id);
            CREATE UNIQUE INDEX inventory_by_name ON inventory (root, name);
            CREATE INDEX mail_by_sender ON mail (sender);",
        postgres: "",
        rewrite: drop_addresses_with_port_0,
    },
];

/// Each with all the columns that it has today.
pub(super) fn all_tables() -> impl Iterator<Item = (&'static str, Vec<&'static str>)> {
    let parts = || MIGRATIONS.iter().flat_map(|it| it.tables.iter().chain(it.columns));
    MIGRATIONS.iter().flat_map(|it| it.tables).map(move |table| {
        let columns = parts().filter(|it| it.name == table.name).flat_map(|it| it.columns);
        (table.name, columns.map(|(name, ..)| *name).collect())
    })
}

fn drop_addresses_with_port_0(txn: &mut Txn) -> Result<(), LedgerError> {
    let Some(mut controllers) = txn.document::<Vec<serde_json::Value>>("controllers")? else {
        return Ok(());
    };
    for addresses in controllers.iter_mut().filter_map(|it| it.get_mut("addresses")?.as_array_mut())
    {
        addresses.retain(|it| it.as_str().is_some_and(|it| it.parse::<HostPort>().is_ok()));
    }
    txn.put_document("controllers", &controllers)
}

impl Txn<'_> {
    /// It is a part of the transaction, so a failure leaves the ledger as it was.
    pub(super) fn migrate(&mut self) -> Result<(), LedgerError> {
        let dialect = self.database.dialect();
        let (read, write) = match dialect {
            Dialect::Sqlite => ("PRAGMA user_version", "PRAGMA user_version"),
            Dialect::Postgres => ("SELECT version FROM ledger", "UPDATE ledger SET version"),
        };
        let found = self.number(read, &[])?;
        let pending = MIGRATIONS.get(found as usize..).ok_or(LedgerError::Newer(found))?;
        if pending.is_empty() {
            return Ok(());
        }
        // It would go on writing, and be locked out when it next connects.
        if dialect == Dialect::Postgres
            && found > 0
            && let Some(older) = self.live_replicas()?.first()
        {
            return Err(LedgerError::Unavailable(format!(
                "the replica {older} runs an older meshjoin on it; upgrade or stop that, and this one starts by itself"
            )));
        }
        for migration in pending {
            migration
                .tables
                .iter()
                .try_for_each(|table| self.database.alter(&table.create(dialect)))?;
            migration
                .columns
                .iter()
                .try_for_each(|added| self.database.alter(&added.extend(dialect)))?;
            self.database.alter(migration.common)?;
            if dialect == Dialect::Postgres {
                self.database.alter(migration.postgres)?;
            }
        }
        self.rewrite_from(found)?;
        self.database.alter(&format!("{write} = {VERSION}"))?;
        self.announce()
    }

    pub(super) fn rewrite_from(&mut self, version: u64) -> Result<(), LedgerError> {
        MIGRATIONS.iter().skip(version as usize).try_for_each(|it| (it.rewrite)(self))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::{
        identity::{KeyId, Text},
        ledger::{Database, commit},
        params,
        testing::*,
    };

    fn version(database: &Memory) -> i64 {
        database.0.query_row("PRAGMA user_version", [], |row| row.get(0)).unwrap()
    }

    #[test]
    fn a_failed_transaction_undoes_the_migration_and_a_newer_ledger_is_refused() {
        let mut database = Memory::new();
        assert!(
            commit(&mut database, None, |_| Err::<(), _>(LedgerError::AlreadyFounded)).is_err()
        );
        assert_eq!(version(&database), 0);
        commit(&mut database, None, |_| Ok(())).unwrap();
        assert_eq!(version(&database), VERSION as i64);
        database.alter("PRAGMA user_version = 99").unwrap();
        assert_eq!(commit(&mut database, None, |_| Ok(())).err(), Some(LedgerError::Newer(99)));
    }

    #[test]
    fn what_an_older_backup_holds_is_migrated_too() {
        let row = json!({ "name": "c1", "id": KeyId([1; 20]), "role": "region", "addresses": ["a:0", "b:1"], "leaves": [] });
        let mut dump = commit(&mut Memory::new(), None, |txn| {
            txn.put_document("controllers", &[row]).and_then(|()| txn.dump())
        })
        .unwrap()
        .value;
        dump.schema = 1;
        let restored = commit(&mut Memory::new(), None, |txn| txn.load(&dump)).unwrap().cache;
        assert_eq!(restored.controllers[0].addresses, ["b:1".parse().unwrap()]);
    }

    #[test]
    fn the_former_holders_of_a_name_are_found_without_going_through_all_who_were_forgotten() {
        let mut database = Memory::new();
        commit(&mut database, None, |_| Ok(())).unwrap();
        let plan = database
            .query(
                &format!("EXPLAIN QUERY PLAN {}", super::super::members::LAPSED),
                params!["web1"],
            )
            .unwrap();
        assert!(plan[0].get::<Text>("detail").unwrap().as_str().contains("lapsed_members"));
    }
}
