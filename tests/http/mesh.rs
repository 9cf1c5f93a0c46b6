//! Meshes to look at.

use std::time::{Duration, SystemTime};

use meshjoin::{AuditEntry, AuditEvent, KeyId, LedgerError, Text, Tier, Time};
use meshjoin_controller::ledger::transact;
use meshjoin_proto::{
    ledger::{IssuedLeaf, MemberRow, Standing, Txn},
    trust::Terms,
};
use sha2::{Digest, Sha256};

use crate::common::{Host, Site};

/// A free port on loopback.
pub const HTTP: [&str; 2] = ["--http", "0"];
pub const MARKUP: &str = "<img src=x onerror=\"document.title='hit'\">";

/// A global, two regions, and five agents of which `db1.east` is offline.
pub struct Small {
    pub web1: Host,
    _others: [Host; 4],
    pub east: Host,
    pub west: Host,
    pub hq: Host,
}

impl Small {
    pub fn start(site: &Site) -> Self {
        let hq = site.global("hq");
        let (east, west) = (site.region_under(&hq, "east"), site.region_under(&hq, "west"));
        let web1 = site.agent(&east, "web1").with(&HTTP).joined();
        let mut others = [(&east, "db1"), (&east, "web2"), (&west, "cache1"), (&hq, "ops")]
            .map(|(parent, name)| site.agent(parent, name).joined());
        others[0].stop();
        east.wait_for_member("db1", "offline");
        Self { web1, _others: others, east, west, hq }
    }
}

fn row(name: &str, address: &str) -> MemberRow {
    let (now, hour) = (Time::from(SystemTime::now()), Duration::from_secs(3600));
    let id = KeyId(Sha256::digest(name)[..20].try_into().unwrap());
    let (name, address) = (name.parse().unwrap(), Text::new(address));
    let terms = serde_json::to_value(Terms::new(0, now - 3 * hour, 24 * hour)).unwrap();
    let leaf: IssuedLeaf = serde_json::from_value(terms).unwrap();
    let row = MemberRow::new(id, name, Tier::Agent, None, address, now - 3 * hour);
    MemberRow { leaves: vec![leaf], ..row }
}

fn edit_ledger(controller: &mut Host, edit: impl FnOnce(&mut Txn) -> Result<(), LedgerError>) {
    controller.stop();
    let mut ledger = controller.ledger();
    transact(&mut ledger, edit).unwrap();
    drop(ledger);
    controller.start();
}

/// Adds `node-00000` to `node-09999`. Every thousandth is pending, and the rest are offline.
pub fn add_crowd(controller: &mut Host) {
    edit_ledger(controller, |txn| {
        (0..10_000).try_for_each(|number| {
            let address = format!("10.0.{}.{}:40000", number / 250, number % 250 + 1);
            let mut row = row(&format!("node-{number:05}"), &address);
            if number % 1000 == 999 {
                (row.standing, row.leaves) = (Standing::Pending, Vec::new());
            }
            txn.put_member(None, &row)
        })
    });
}

/// Adds the member `odd`, with `text` as its address and in an audit entry.
pub fn add_odd_member(controller: &mut Host, text: &str) {
    let row = row("odd", text);
    edit_ledger(controller, |txn| {
        txn.put_member(None, &row)?;
        txn.audit(&AuditEntry::new(row.joined_at, AuditEvent::Refused, text).about(&row))
    });
}
