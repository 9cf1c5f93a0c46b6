//! An unpacked copy of the archive, whose nodes run under a clock that the test sets.

use std::{
    cell::RefCell, collections::BTreeMap, fs, net::SocketAddr, ops::Deref, sync::Arc,
    time::SystemTime,
};

use meshjoin::{Config, Node};
use serde_json::Value;
use tokio::runtime::Runtime;

use crate::common::{Host, Site, embedded::Dial};

pub struct Archive {
    pub site: Site,
    dial: Dial,
    runtime: Arc<Runtime>,
    addresses: RefCell<BTreeMap<String, SocketAddr>>,
}

/// A running node, and the commands that reach it.
pub struct Opened {
    host: Host,
    node: Option<Node>,
    runtime: Arc<Runtime>,
}

impl Archive {
    pub fn today() -> Self {
        let site = Site::new();
        let bytes = flate2::read::GzDecoder::new(&include_bytes!("v1.tar.gz")[..]);
        tar::Archive::new(bytes).unpack(site.path("")).unwrap();
        let runtime = Arc::new(Runtime::new().unwrap());
        Self { site, dial: Dial::default(), runtime, addresses: RefCell::default() }
    }

    /// With every clock this many seconds after the archive was made.
    pub fn after(span: i64) -> Self {
        let archive = Self::today();
        let made_at = humantime::parse_rfc3339(archive.text("made-at").trim()).unwrap();
        let seconds = |time: SystemTime| meshjoin::Time::from(time).seconds() as i64;
        archive.dial.set(seconds(made_at) + span - seconds(SystemTime::now()));
        archive
    }

    pub fn path(&self, file: &str) -> String {
        self.site.path(file).display().to_string()
    }

    pub fn text(&self, file: &str) -> String {
        fs::read_to_string(self.path(file)).unwrap()
    }

    pub fn edit(&self, file: &str, from: &str, to: &str) {
        fs::write(self.path(file), self.text(file).replace(from, to)).unwrap();
    }

    /// What version 1 answered to `status`, `members`, `tokens` or `audit` before it stopped.
    pub fn said(&self, node: &str, about: &str) -> Value {
        self.text(&format!("{node}.{about}.json")).parse().unwrap()
    }

    /// Controllers move, so that several copies can run at once.
    pub fn address_of(&self, node: &str) -> SocketAddr {
        let mut addresses = self.addresses.borrow_mut();
        *addresses.entry(node.into()).or_insert_with(|| (self.site.new_ip(), 32005).into())
    }

    pub fn start(
        &self,
        node: &str,
        parent: Option<&Opened>,
        adjust: impl FnOnce(&mut Config),
    ) -> Opened {
        let (mut config, mut host) = (Config::new(self.path(node)), self.site.host(node));
        if host.status()["role"] != "agent" {
            config.listen = Some(self.address_of(node));
            host.address = self.address_of(node).to_string();
        }
        config.multicast = Some(false);
        config.parent.extend(parent.map(|it| it.address.parse().unwrap()));
        adjust(&mut config);
        let node = Some(self.runtime.block_on(self.dial.start(config)));
        Opened { host, node, runtime: self.runtime.clone() }
    }

    /// Starts a controller, and compares its ledger with what version 1 said of it.
    #[track_caller]
    pub fn controller(&self, node: &str, parent: Option<&Opened>) -> Opened {
        let controller = self.start(node, parent, |_| {});
        self.assert_same_ledger(node, &controller, None);
        controller
    }

    /// Starts an agent with no secret, and waits until it is back under its old identity.
    #[track_caller]
    pub fn member(&self, node: &str, parent: &Opened) -> Opened {
        let member = self.start(node, Some(parent), |_| {});
        let status = member.wait_for("its return", |it| it["healthy"] == true);
        assert_eq!(fields(&status, &IDENTITY), fields(&self.said(node, "status"), &IDENTITY));
        member
    }

    /// `rekeyed` is a region or peer that may be linked with its new key already.
    #[track_caller]
    pub fn assert_same_members(&self, node: &str, controller: &Host, rekeyed: Option<&str>) {
        let (now, then) = (controller.status(), self.said(node, "status"));
        assert_eq!(fields(&now, &IDENTITY[1..]), fields(&then, &IDENTITY[1..]));
        // Version 1 gave that key to other programs.
        assert_ne!(now["id"], then["id"]);
        let members = |list: Value| {
            let mut list: Value = list.to_string().replace("online", "offline").parse().unwrap();
            for member in list.as_array_mut().unwrap() {
                if member["name"].as_str() == rekeyed {
                    member["id"].take();
                }
            }
            each(&list, &["name", "region", "tier", "id", "state"])
        };
        assert_eq!(members(controller.json(&["members"])), members(self.said(node, "members")));
    }

    #[track_caller]
    pub fn assert_same_ledger(&self, node: &str, controller: &Host, rekeyed: Option<&str>) {
        self.assert_same_members(node, controller, rekeyed);
        let token = ["id", "tier", "kind", "expires_at", "uses_left", "name", "approval"];
        let tokens = controller.json(&["token", "list"]);
        assert_eq!(each(&tokens, &token), each(&self.said(node, "tokens"), &token));
        let entry = ["time", "event", "name", "id", "address", "detail"];
        let (now, then) = (controller.json(&["audit"]), self.said(node, "audit"));
        assert!(each(&now, &entry).starts_with(&each(&then, &entry)), "{now:#} after {then:#}");
    }
}

const IDENTITY: [&str; 6] = ["id", "name", "region", "role", "domain", "trust"];

/// Later versions may add fields, so only those of version 1 are compared.
fn fields(value: &Value, names: &[&str]) -> Vec<Value> {
    names.iter().map(|name| value[name].clone()).collect()
}

fn each(list: &Value, names: &[&str]) -> Vec<Vec<Value>> {
    list.as_array().unwrap().iter().map(|it| fields(it, names)).collect()
}

impl Opened {
    #[track_caller]
    pub fn next_message(&self) -> String {
        self.cli(&["recv", "--count", "1", "--timeout", "60s"]).ok()
    }
}

impl Deref for Opened {
    type Target = Host;

    fn deref(&self) -> &Host {
        &self.host
    }
}

impl Drop for Opened {
    fn drop(&mut self) {
        if let Some(node) = self.node.take() {
            self.runtime.block_on(node.shutdown());
        }
    }
}
