//! One backup, of an empty region, is enough after ten rollovers and any amount of coming and going.
//!
//! Most variants live through a tenth of the history. `MESHJOIN_HISTORY=200` gives each all of it.

use meshjoin_proto::identity::Blob;

use crate::{
    common::{Host, Site, number, postgres::Cluster, until},
    recovery::{
        agent, brisk_site, enrolled, linked,
        program::{accepts, issuer, leaf, wait_until_accepted},
        safe::{Backup, Snapshot},
        wait_until_current,
    },
};

const ROLLOVERS: u64 = 10;
const SHORT: [&str; 2] = ["--certificate-lifetime", "5s"];

/// An agent, or the controller of a region. It is off, and runs `join` now and then.
struct Member {
    host: Host,
    name: String,
    is_region: bool,
}

impl Member {
    fn enrol(site: &Site, parent: &Host, name: String, is_region: bool) -> Self {
        let host = match is_region {
            true => site.controller("region", &name).child_of(parent, "region"),
            false => agent(site, parent, &name),
        };
        Self { host: enrolled(host), name, is_region }
    }

    fn end(&self, parent: &Host, command: &[&str]) {
        let whom = ["--region", &self.name];
        parent.cli(&[command, &whom[usize::from(!self.is_region)..]].concat()).ok();
    }
}

struct History {
    controller: Host,
    backup: Backup,
    /// The only member that runs throughout.
    witness: Host,
    live: Vec<Member>,
    ended: Vec<Member>,
}

impl History {
    /// Of each 20 acts, 10 are joins, 7 revocations and 3 replacements.
    fn live_through(site: &Site, controller: Host, acts: u64) -> Self {
        let controller = controller.with(&SHORT).started();
        let status = controller.wait_for("it runs the region", |it| it["healthy"] == true);
        let backup = Backup::of(site, &controller);
        let witness = linked(agent(site, &controller, "witness"));
        let mut history = Self { controller, backup, witness, live: Vec::new(), ended: Vec::new() };
        let (is_global, is_direct) = (status["role"] == "global", status["trust"] == "direct");

        // The last acts are on leaves that outlast the test, so that a CRL has to list them.
        let (acts, mut done) = (number("MESHJOIN_HISTORY", acts).max(20), 0);
        let first_cas = history.witness.certificates("bundle.pem");
        for round in 1..=ROLLOVERS {
            if !is_direct {
                history.controller.cli(&["ca", "rotate"]).ok();
            }
            while done < (acts - 10) * round / ROLLOVERS {
                history.act(site, done, is_global);
                done += 1;
            }
        }
        until("the last CA signs, and the backup's is gone", || {
            !history.witness.certificates("bundle.pem").contains(&first_cas[0])
                && (is_direct || issuer(&history.witness) == ROLLOVERS)
        });
        history.controller.stop();
        history.controller = history.controller.without(SHORT[0]).started();
        history.controller.wait_for("it runs the region", |it| it["healthy"] == true);
        (done..acts).for_each(|act| history.act(site, act, is_global));
        wait_until_current(&history.witness, &history.controller);
        history
    }

    fn act(&mut self, site: &Site, act: u64, is_global: bool) {
        let Self { controller, live, ended, .. } = self;
        if act.is_multiple_of(2) {
            let is_region = is_global && matches!(act % 20, 4 | 6 | 16);
            return live.push(Member::enrol(site, controller, format!("n{act}"), is_region));
        }
        let member = live.pop().unwrap();
        if matches!(act % 20, 5 | 9 | 13) {
            member.end(controller, &["forget"]);
            live.push(Member::enrol(site, controller, member.name.clone(), member.is_region));
        } else {
            member.end(controller, &["revoke", "--keep-secret"]);
        }
        ended.push(member);
    }

    fn restore(self, site: &Site, flags: &[&str]) -> Self {
        Self { controller: self.backup.replace(site, self.controller, flags), ..self }
    }

    /// Those that were ended come first, so that they would get the names if they could.
    fn all_return(&self) {
        let Self { controller, witness, live, ended, .. } = self;
        wait_until_current(witness, controller);
        ended.iter().for_each(|it| it.host.join().fails(4, &["revoked"]));
        live.iter().for_each(|it| drop(it.host.join().ok()));
        self.check_the_outcome();
    }

    /// A thief runs the disk in the controller's place, and does what it can.
    fn suffer_a_theft(mut self, site: &Site) -> (Self, Vec<Blob>) {
        let thief = Snapshot::of(site, &mut self.controller).beside(&self.controller);
        self.controller.kill();
        let thief = thief.started();
        wait_until_current(&self.witness, &thief);
        thief.cli(&["ca", "rotate", "--now"]).ok();
        let accomplice = Member::enrol(site, &thief, "accomplice".into(), false);
        Backup::new(site).write(&thief, &["--lost-key"]).ok();
        wait_until_accepted(&self.witness, &thief);
        let victim = self.live.last_mut().unwrap();
        victim.end(&thief, &["revoke"]);
        victim.host.join().fails(4, &["revoked"]);
        wait_until_current(&self.witness, &thief);
        let leaves = vec![leaf(&thief), leaf(&self.controller)];
        self.ended.push(accomplice);
        (Self { controller: thief, ..self }, leaves)
    }

    /// Nothing but the stolen CAs speaks for any member, so each waits for the operator.
    fn all_wait_for_approval(&mut self) {
        let Self { controller, witness, live, ended, .. } = self;
        let approve = |name: &str| {
            controller.wait_for_member(name, "pending");
            let approved = controller.cli(&["approve", name]).ok();
            approved.split([' ', ';']).find(|it| it.len() == 40).unwrap().to_owned()
        };
        assert_eq!(approve("witness"), witness.key().id().to_string());
        witness.join().ok();
        for Member { host, name, is_region } in live {
            // The witness has told of a region, so that one waits before it has dialled in.
            let early = is_region.then(|| approve(name));
            host.start();
            let id = early.unwrap_or_else(|| approve(name));
            assert!(*is_region || id == host.key().id().to_string(), "{name} is not {id}");
            host.join().ok();
            let status = host.cli(&["status"]).stdout;
            assert!(status.contains(&id), "`approve` has shown {id}, but:\n{status}");
            host.stop();
        }
        for Member { host, name, .. } in ended {
            host.start();
            // A forgotten one finds its name taken by its replacement.
            host.wait_for(&format!("{name} has its answer"), |it| {
                let problems = it["problems"].to_string();
                it["state"] == "pending"
                    || ["approv", "taken", "another owner"].iter().any(|it| problems.contains(it))
            });
            host.kill();
        }
        self.check_the_outcome();
    }

    fn check_the_outcome(&self) {
        let Self { controller, witness, live, ended, .. } = self;
        let listed = controller.json(&["members"]);
        let is_in = |it: &&serde_json::Value| it["state"] == "online" || it["state"] == "offline";
        let mut admitted: Vec<_> = (listed.as_array().unwrap().iter().filter(is_in))
            .map(|it| [&it["name"], &it["id"]].map(|it| it.as_str().unwrap().to_owned()))
            .collect();
        let mut expected: Vec<_> = (live.iter().map(|it| (it.name.as_str(), &it.host)))
            .chain([("witness", witness)])
            .map(|(name, host)| [name.to_owned(), host.key().id().to_string()])
            .collect();
        admitted.sort();
        expected.sort();
        assert_eq!(admitted, expected);

        // In direct trust only the controller knows the leaves of its members.
        wait_until_current(witness, controller);
        let verifier = if controller.status()["trust"] == "direct" { controller } else { witness };
        live.iter().for_each(|it| wait_until_accepted(verifier, &it.host));
        for member in ended {
            assert!(!accepts(verifier, &leaf(&member.host)), "{} verifies", member.name);
        }
    }
}

fn after_a_loss(role: &str, trust: &str, acts: u64) {
    let site = brisk_site(trust);
    let history = History::live_through(&site, site.controller(role, "east"), acts);
    history.restore(&site, &[]).all_return();
}

fn after_a_theft(role: &str, trust: &str, acts: u64) {
    let site = brisk_site(trust);
    let history = History::live_through(&site, site.controller(role, "east"), acts);
    let (history, stolen) = history.suffer_a_theft(&site);
    let latecomer = agent(&site, &history.controller, "latecomer");
    let mut history = history.restore(&site, &["--stolen"]);
    history.all_wait_for_approval();
    assert!(stolen.iter().all(|it| !accepts(&history.witness, it)));
    let outcome = latecomer.join();
    assert!(matches!(outcome.code, 4 | 5), "the thief's token: {outcome:#?}");
}

#[test]
fn a_region_comes_back() {
    after_a_loss("region", "regional-ca", 200);
}

#[test]
fn a_global_comes_back() {
    after_a_loss("global", "regional-ca", 20);
}

#[test]
fn a_global_comes_back_in_direct_trust() {
    after_a_loss("global", "direct", 20);
}

#[test]
fn a_region_comes_back_from_a_thief_who_acted_first() {
    after_a_theft("region", "regional-ca", 20);
}

#[test]
fn a_global_comes_back_from_a_thief_who_acted_first() {
    after_a_theft("global", "regional-ca", 20);
}

#[test]
fn a_region_comes_back_from_a_thief_who_acted_first_in_direct_trust() {
    after_a_theft("region", "direct", 20);
}

#[test]
#[ignore = "needs root and PostgreSQL"]
fn a_region_comes_back_into_postgresql() {
    let site = brisk_site("regional-ca");
    let cluster = Cluster::start(&site);
    let history = History::live_through(&site, site.controller("region", "east"), 20);
    let history = History { controller: cluster.serve(history.controller), ..history };
    let history = history.restore(&site, &[]);
    history.all_return();
    assert!(!history.controller.state_dir.join("ledger.sqlite").exists());
    assert_ne!(cluster.schema(), "");
}
