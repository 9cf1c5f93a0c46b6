//! Hosts in network namespaces of their own. Nothing is added to this machine's network.

use std::{
    process::Command,
    sync::atomic::{AtomicUsize, Ordering},
};

use super::{Host, Output, Site};

pub struct Namespace {
    pub name: String,
}

impl Namespace {
    pub fn new() -> Self {
        static COUNT: AtomicUsize = AtomicUsize::new(0);
        let name =
            format!("meshjoin-{}-{}", std::process::id(), COUNT.fetch_add(1, Ordering::Relaxed));
        Output::of(Command::new("ip").args(["netns", "add", &name]), b"").ok();
        let namespace = Self { name };
        namespace.ip("link set lo up");
        // Addresses are usable at once, without duplicate detection.
        namespace.sh("echo 0 > /proc/sys/net/ipv6/conf/default/accept_dad");
        namespace
    }

    /// A namespace that holds a bridge, for others to [`Self::plug`] into.
    pub fn switch() -> Self {
        let switch = Self::new();
        switch.ip("link add bridge0 type bridge mcast_snooping 0");
        switch.ip("link set bridge0 up");
        switch
    }

    /// Runs `ip` with these words.
    #[track_caller]
    pub fn ip(&self, words: &str) {
        Output::of(Command::new("ip").args(["-n", &self.name]).args(words.split(' ')), b"").ok();
    }

    #[track_caller]
    pub fn sh(&self, script: &str) -> String {
        Output::of(self.command("sh").args(["-ec", script]), b"").ok()
    }

    pub fn command(&self, program: &str) -> Command {
        let mut command = Command::new("ip");
        command.args(["netns", "exec", &self.name, program]);
        command
    }

    /// Gives this namespace an interface on a switch, with an address such as `10.1.0.2/24` or,
    /// for "", only its IPv6 link-local one.
    pub fn plug(&self, interface: &str, switch: &Self, address: &str) {
        static COUNT: AtomicUsize = AtomicUsize::new(0);
        let port = format!("port{}", COUNT.fetch_add(1, Ordering::Relaxed));
        self.ip(&format!("link add {interface} type veth peer name {port} netns {}", switch.name));
        switch.ip(&format!("link set {port} master bridge0 up"));
        if !address.is_empty() {
            self.ip(&format!("address add {address} dev {interface}"));
        }
        self.ip(&format!("link set {interface} up"));
    }

    /// A new namespace with `eth0` on a switch.
    pub fn on(switch: &Self, address: &str) -> Self {
        let namespace = Self::new();
        namespace.plug("eth0", switch, address);
        namespace
    }

    /// A machine in this namespace with default settings.
    pub fn host(&self, site: &Site, folder: &str) -> Host {
        let mut host = Host::new(site.path(folder));
        host.wrapper = self.wrapper();
        host
    }

    /// The words that run a command in this namespace.
    pub fn wrapper(&self) -> Vec<String> {
        ["ip", "netns", "exec", &self.name].map(String::from).into()
    }

    /// The same, for a command that knows only the names in `hosts`.
    pub fn resolving(&self, site: &Site, hosts: &str) -> Vec<String> {
        self.with_files(site, &[("hosts", hosts), ("nsswitch.conf", "hosts: files")])
    }

    /// The same, for one that asks a name server in this namespace for the others.
    pub fn asking(&self, site: &Site, server: &str, hosts: &str) -> Vec<String> {
        let (order, server) =
            ("passwd: files\ngroup: files\nhosts: files dns", format!("nameserver {server}"));
        self.with_files(
            site,
            &[("hosts", hosts), ("nsswitch.conf", order), ("resolv.conf", &server)],
        )
    }

    fn with_files(&self, site: &Site, files: &[(&str, &str)]) -> Vec<String> {
        // `ip netns exec` gives each command mounts of its own.
        let mount = |(name, text): &(&str, &str)| {
            format!("mount --bind {} /etc/{name}; ", site.file(name, format!("{text}\n")))
        };
        let script = files.iter().map(mount).collect::<String>() + "exec \"$@\"";
        [self.wrapper(), ["sh", "-ec", &script, "sh"].map(String::from).into()].concat()
    }
}

impl Drop for Namespace {
    fn drop(&mut self) {
        let _ = Command::new("ip").args(["netns", "delete", &self.name]).status();
    }
}
