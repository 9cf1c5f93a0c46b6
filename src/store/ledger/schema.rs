//! The ledger's tables.

pub const VERSION: u64 = 1;

pub struct Table {
    pub name: &'static str,
    pub create: &'static str,
    pub select_all: &'static str,
    pub insert: &'static str,
}

macro_rules! tables {
    ($($name:literal ($values:literal) $columns:literal;)+) => {
        pub const TABLES: &[Table] = &[$(Table {
            name: $name,
            create: concat!("CREATE TABLE ", $name, " (", $columns, ")"),
            select_all: concat!("SELECT * FROM ", $name),
            insert: concat!("INSERT INTO ", $name, " VALUES (", $values, ")"),
        }),+];
    };
}

// Times are milliseconds since 1970. A member's `claim` is its name while it holds that.
tables! {
    "documents" ("?1, ?2") "name TEXT PRIMARY KEY, body BLOB NOT NULL";
    "members" ("?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10, ?11, ?12")
        "id BLOB PRIMARY KEY, name TEXT NOT NULL, claim TEXT UNIQUE, tier TEXT NOT NULL, root BLOB,
         standing TEXT NOT NULL, secret BLOB, address TEXT NOT NULL, joined_at INTEGER NOT NULL,
         last_seen INTEGER NOT NULL, leaves BLOB NOT NULL, roams INTEGER NOT NULL";
    "token_uses" ("?1, ?2") "id BLOB PRIMARY KEY, used INTEGER NOT NULL";
    "audit" ("?1, ?2, ?3, ?4, ?5, ?6, ?7")
        "seq INTEGER PRIMARY KEY, at INTEGER NOT NULL, event TEXT NOT NULL, name TEXT, id BLOB,
         address TEXT, detail TEXT NOT NULL";
    "mail" ("?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10, ?11, ?12")
        "seq INTEGER PRIMARY KEY, queue TEXT NOT NULL, id BLOB NOT NULL, sender TEXT NOT NULL,
         recipient TEXT NOT NULL, about BLOB, since INTEGER NOT NULL, hops INTEGER NOT NULL,
         account TEXT NOT NULL, region_account TEXT, charge INTEGER NOT NULL, body BLOB NOT NULL";
    "mail_seen" ("?1, ?2") "seq INTEGER PRIMARY KEY, repeat_key BLOB NOT NULL UNIQUE";
    "accounts" ("?1, ?2, ?3, ?4, ?5")
        "name TEXT PRIMARY KEY, bytes INTEGER NOT NULL, warned INTEGER NOT NULL,
         was_over INTEGER NOT NULL, stopped INTEGER NOT NULL";
    "orders" ("?1, ?2, ?3, ?4, ?5")
        "seq INTEGER PRIMARY KEY, region TEXT NOT NULL, name TEXT NOT NULL,
         free_name INTEGER NOT NULL, at INTEGER NOT NULL";
}

pub const INDEXES: &[&str] = &[
    "CREATE INDEX lapsed_members ON members (name) WHERE claim IS NULL",
    "CREATE INDEX roaming_members ON members (id) WHERE roams = 1",
    "CREATE INDEX mail_by_queue ON mail (queue, seq, charge)",
    "CREATE INDEX mail_by_age ON mail (since)",
];
