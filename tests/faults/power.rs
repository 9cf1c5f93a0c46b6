//! Power cuts at random moments: a node goes on from only what had reached its disk.

use std::{
    collections::{BTreeMap, BTreeSet},
    env, fs,
    path::PathBuf,
    process::Command,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
        mpsc,
    },
    thread::{self, sleep},
    time::{Duration, SystemTime},
};

use data_encoding::BASE64;
use meshjoin::{KeyId, Time};
use meshjoin_proto::{control::members::Ending, identity::PrivateKey, trust::Leaf};
use nix::{
    sys::{
        signal::Signal,
        wait::{WaitPidFlag, WaitStatus, waitpid},
    },
    unistd::Pid,
};
use rand::{RngExt, SeedableRng, rngs::StdRng};
use serde_json::{Value, json};

use crate::{
    common::{Host, Output, PATIENCE, Site, eventually, number, until},
    faults::{checks, mesh::HURRIED, settings},
};

/// They share the cuts, since most of a round is waiting.
const TRIALS: [Role; 4] = [Role::Controller, Role::Agent, Role::Controller, Role::Agent];
/// Set in the copy of this test that has a mount namespace of its own.
const HAS_OWN_MOUNTS: &str = "FAULT_HAS_OWN_MOUNTS";

#[test]
#[ignore = "needs root, loop devices, e2fsprogs and openssl"]
fn nothing_that_was_confirmed_is_lost_to_a_power_cut() {
    if env::var_os(HAS_OWN_MOUNTS).is_none() {
        return rerun_with_own_mounts("nothing_that_was_confirmed_is_lost_to_a_power_cut");
    }
    let (seed, cuts) = (settings::seed(), number("FAULT_CUTS", 20));
    let run = |(index, victim): (u64, Role)| {
        let mut trial = Trial::start(victim, seed.wrapping_mul(TRIALS.len() as u64) ^ index);
        let rounds = (index..cuts).step_by(TRIALS.len()).zip(victim.operations().iter().cycle());
        rounds.map(|(round, operation)| trial.play(round, *operation)).collect::<Vec<_>>()
    };
    let outcomes: Vec<Outcome> = thread::scope(|scope| {
        let trials: Vec<_> = (0..).zip(TRIALS).map(|it| scope.spawn(move || run(it))).collect();
        trials.into_iter().flat_map(|it| it.join().unwrap()).collect()
    });
    assert_eq!(outcomes.len() as u64, cuts);
    report(&outcomes);
}

/// The namespace takes its mounts and loop devices with it, however the test ends.
fn rerun_with_own_mounts(test: &str) {
    let (_, module) = module_path!().split_once("::").unwrap();
    let mut command = Command::new("unshare");
    command.arg("--mount").arg(env::current_exe().unwrap()).env(HAS_OWN_MOUNTS, "1");
    command.args([&format!("{module}::{test}"), "--exact", "--ignored", "--nocapture"]);
    let Output { stdout, stderr, .. } = Output::of(&mut command, b"");
    println!("{stdout}{stderr}");
    assert!(stdout.contains("ok. 1 passed"), "it failed in its own mount namespace");
}

fn report(outcomes: &[Outcome]) {
    let mut rows = BTreeMap::<_, Vec<_>>::new();
    for outcome in outcomes {
        rows.entry((outcome.victim, outcome.operation)).or_default().push(outcome);
    }
    println!("| Cut | During | Cuts | Before it was done | Confirmed |");
    for ((victim, operation), outcomes) in rows {
        let early = outcomes.iter().filter(|it| it.was_early).count();
        let confirmed = outcomes.iter().filter(|it| it.is_confirmed).count();
        println!("| {victim:?} | {operation:?} | {} | {early} | {confirmed} |", outcomes.len());
    }
}

#[track_caller]
fn run(command: &mut Command) {
    Output::of(command, b"").ok();
}

/// An ext4 file system in an image file, which gets only what is synced.
struct Disk {
    image: PathBuf,
    folder: PathBuf,
}

impl Disk {
    fn new(site: &Site) -> Self {
        let disk = Self { image: site.path("disk.img"), folder: site.path("disk") };
        fs::create_dir(&disk.folder).unwrap();
        // Lazy initialisation would write to the image while it is copied.
        let options = ["-q", "-b", "4096", "-E", "lazy_itable_init=0,lazy_journal_init=0"];
        run(Command::new("mkfs.ext4").args(options).arg(&disk.image).arg("64M"));
        disk.mount();
        disk
    }

    fn mount(&self) {
        // By default ext4 commits every 5 s, and flushes a file that is renamed over another.
        // Either would hide a missing sync.
        let options = ["-t", "ext4", "-o", "loop,commit=300,noauto_da_alloc"];
        run(Command::new("mount").args(options).arg(&self.image).arg(&self.folder));
    }

    fn canary(&self) -> PathBuf {
        self.folder.join("canary")
    }

    /// Puts a copy in the image's place. What the kernel still caches goes to the nameless original.
    fn cut(&self) {
        fs::write(self.canary(), "never synced").unwrap();
        let copy = self.image.with_extension("copy");
        run(Command::new("cp").arg("--sparse=always").arg(&self.image).arg(&copy));
        fs::rename(copy, &self.image).unwrap();
    }

    fn power_on(&self) {
        run(Command::new("umount").arg("--lazy").arg(&self.folder));
        self.mount();
        assert!(!self.canary().exists(), "unsynced data survived, so this was no power cut");
    }
}

impl Drop for Disk {
    fn drop(&mut self) {
        let _ = Command::new("umount").arg("--lazy").arg(&self.folder).status();
    }
}

/// Returns once every thread has stopped. The node is killed next, so it confirms nothing more.
fn freeze(host: &Host) {
    host.signal(Signal::SIGSTOP);
    let status = waitpid(Pid::from_raw(host.pid() as i32), Some(WaitPidFlag::WUNTRACED));
    assert!(matches!(status, Ok(WaitStatus::Stopped(..))), "the node has exited: {status:?}");
}

/// The leaf in `cert.pem`, which must match the key, the bundle and the CRLs beside it.
#[track_caller]
fn matching_leaf(host: &Host) -> Leaf {
    let certificate = pem::parse(host.read_cert_file("cert.pem")).expect("cert.pem is lost");
    let leaf = Leaf::read(certificate.contents().into()).unwrap();
    let key = PrivateKey::from_pem(&host.read_cert_file("key.pem")).expect("key.pem is lost");
    assert!(leaf.key == key.public(), "cert.pem is not for key.pem");
    let [bundle, crl, cert] = ["bundle.pem", "crl.pem", "cert.pem"].map(|it| host.cert_file(it));
    let mut verify = Command::new("openssl");
    verify.args(["verify", "-no_check_time", "-no-CApath", "-no-CAstore", "-crl_check"]);
    run(verify.args(["-CAfile", &bundle, "-CRLfile", &crl, &cert]));
    assert_eq!(host.read_cert_file("regions/east.pem"), host.read_cert_file("bundle.pem"));
    leaf
}

/// When the certificate that a node reports as its own expires.
fn expiry(status: &Value) -> Time {
    serde_json::from_value(status["certificate"]["not_after"].clone()).unwrap()
}

fn operate(controller: &Host, request: Value) -> Option<Value> {
    controller.ask(json!({ "Command": { "command": request } }))
}

/// Looks far more often than [`eventually`], since the cut is timed to the millisecond.
fn watch<T>(is_cut: &AtomicBool, mut look: impl FnMut() -> Option<T>) -> Option<T> {
    loop {
        let found = look();
        if found.is_some() || is_cut.load(Ordering::Relaxed) {
            return found;
        }
        sleep(Duration::from_millis(2));
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Role {
    Controller,
    Agent,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Operation {
    /// Of a new agent, which takes the place of the one before.
    Join,
    /// Of the agent before.
    Revocation,
    Message,
    Renewal,
    /// Of the standing secret.
    Rotation,
}

impl Role {
    fn operations(self) -> &'static [Operation] {
        use Operation::*;
        match self {
            Self::Controller => &[Join, Revocation, Message, Renewal, Rotation],
            Self::Agent => &[Join, Revocation, Message, Renewal],
        }
    }
}

/// Returns the confirmation, if one comes. It uses the control socket, since a command that found
/// the node dead would do the work itself, after the cut.
type Work = Box<dyn FnOnce(&AtomicBool) -> Option<Value> + Send>;

struct Outcome {
    victim: Role,
    operation: Operation,
    /// Whether the operation was still under way.
    was_early: bool,
    /// Whether it succeeded without being asked for again.
    is_confirmed: bool,
}

struct Member {
    name: String,
    id: KeyId,
    is_revoked: bool,
}

/// A region and one agent. The hosts come first, so that they end before their disk.
struct Trial {
    agent: Host,
    controller: Host,
    disk: Disk,
    site: Site,
    victim: Role,
    random: StdRng,
    /// How long after its start an operation may be struck.
    windows: BTreeMap<Operation, Duration>,
    controller_id: KeyId,
    /// The last is `agent`.
    members: Vec<Member>,
    standing_secret: Value,
}

impl Trial {
    fn start(victim: Role, seed: u64) -> Self {
        let site = Site::with(HURRIED);
        let disk = Disk::new(&site);
        let mut controller = site.controller("region", "east");
        if victim == Role::Controller {
            controller.state_dir = disk.folder.join("east");
        }
        controller.start();
        let agent = site.agent(&controller, "first").joined();
        Self {
            members: vec![Member {
                name: "first".into(),
                id: checks::id(&agent),
                is_revoked: false,
            }],
            controller_id: checks::id(&controller),
            standing_secret: controller.token("agent").into(),
            random: StdRng::seed_from_u64(seed),
            windows: BTreeMap::new(),
            agent,
            controller,
            disk,
            site,
            victim,
        }
    }

    fn victim(&mut self) -> &mut Host {
        match self.victim {
            Role::Controller => &mut self.controller,
            Role::Agent => &mut self.agent,
        }
    }

    fn play(&mut self, round: u64, operation: Operation) -> Outcome {
        let window = *self.windows.entry(operation).or_insert(Duration::from_millis(60));
        let (label, is_cut) = (format!("round{round}"), Arc::new(AtomicBool::new(false)));
        let (work, flag) = (self.prepare(operation, &label), is_cut.clone());
        let (finish, finished) = mpsc::channel();
        let worker = thread::spawn(move || {
            let answer = work(&flag);
            let _ = finish.send(());
            answer
        });
        let delay = window.mul_f64(self.random.random());
        // A sync that comes too late shows best right after the confirmation.
        let is_timed = self.random.random_ratio(2, 3);
        if is_timed {
            sleep(delay);
        } else {
            finished.recv_timeout(PATIENCE).expect("the operation never ended");
        }

        freeze(self.victim());
        let was_early = is_timed && finished.try_recv().is_err();
        is_cut.store(true, Ordering::Relaxed);
        let agent_id = checks::record(&self.agent).id;
        self.disk.cut();
        self.victim().kill();
        // An agent carries these on until its controller is back.
        let waits = self.victim == Role::Controller
            && matches!(operation, Operation::Join | Operation::Message);
        let mut worker = Some(worker);
        let answer = worker.take_if(|_| !waits).and_then(|it| it.join().unwrap());
        self.disk.power_on();

        self.check_files(operation, answer.as_ref());
        self.victim().start();
        let answer = answer.or_else(|| worker?.join().unwrap());
        self.agent.wait_for("joined", |it| it["state"] == "joined" && it["healthy"] == true);
        assert!(agent_id.is_none_or(|id| id == checks::id(&self.agent)), "the agent's id changed");
        let is_confirmed = answer.is_some();
        assert!(is_confirmed || is_timed, "{operation:?} failed before the cut");
        self.note(operation, label, answer);
        self.audit();

        if is_timed {
            // On a machine of any speed, this keeps about two in three inside the operation.
            let window = window.mul_f64(if was_early { 1.3 } else { 0.6 });
            self.windows.insert(operation, window.min(Duration::from_secs(2)));
        }
        Outcome { victim: self.victim, operation, was_early, is_confirmed }
    }

    /// Returns when the operation is due.
    fn prepare(&mut self, operation: Operation, label: &str) -> Work {
        if operation == Operation::Join {
            self.replace_agent(label);
        }
        let [agent, controller] =
            [&self.agent, &self.controller].map(|it| it.twin(it.state_dir.clone()));
        let victim = self.victim;
        match operation {
            Operation::Join => Box::new(move |is_cut| {
                let listens = || agent.ask(json!("Status")).is_some();
                if watch(is_cut, || listens().then_some(())).is_none() && victim != Role::Agent {
                    until("the agent listens", listens);
                }
                agent.ask(json!({ "Join": { "timeout": PATIENCE / 2 } }))
            }),
            Operation::Revocation => {
                let Member { name, id, .. } = &self.members[self.members.len() - 2];
                let ending = Ending { keep_secret: true, ..Ending::default() };
                let request = json!({ "Revoke": { "name": name, "ending": ending } });
                let id = *id;
                Box::new(move |is_cut| {
                    let answer = operate(&controller, request)?;
                    if victim == Role::Agent {
                        watch(is_cut, || checks::knows_as_revoked(&agent, id).then_some(()));
                    }
                    Some(answer)
                })
            }
            Operation::Message => {
                let (to, body) =
                    (&self.members.last().unwrap().name, BASE64.encode(label.as_ref()));
                let request =
                    json!({ "Send": { "to": to, "body": body, "timeout": PATIENCE / 2 } });
                Box::new(move |_| agent.ask(request))
            }
            Operation::Renewal => {
                let now = || {
                    Time::from_millis(SystemTime::UNIX_EPOCH.elapsed().unwrap().as_millis() as u64)
                };
                let old = eventually("a renewal lies ahead", || {
                    checks::record(&agent).leaf.filter(|it| it.renew_at() > now())
                });
                sleep(old.renew_at().since(now()));
                Box::new(move |is_cut| {
                    watch(is_cut, || {
                        agent.ask(json!("Status")).filter(|it| expiry(it) > old.not_after)
                    })
                })
            }
            Operation::Rotation => Box::new(move |_| {
                operate(&controller, json!({ "TokenRotate": { "tier": "agent" } }))
            }),
        }
    }

    /// Starts an agent that has nothing yet, not even its state directory, but a one-use token.
    fn replace_agent(&mut self, name: &str) {
        let token = self.controller.cli(&["token", "create", "--uses", "1"]).ok();
        self.agent = self
            .site
            .host(name)
            .with(&["--name", name, "--parent", &self.controller.address])
            .with_secret("agent", &token);
        if self.victim == Role::Agent {
            self.agent.state_dir = self.disk.folder.join(name);
        }
        self.agent.spawn();
    }

    /// Looks at the files as the cut left them, before a start can repair anything.
    fn check_files(&mut self, operation: Operation, answer: Option<&Value>) {
        let is_own =
            self.victim == Role::Agent && matches!(operation, Operation::Join | Operation::Renewal);
        let is_newcomer = is_own && operation == Operation::Join && answer.is_none();
        let host = self.victim();
        if is_newcomer && host.read_cert_file("cert.pem").is_empty() {
            return;
        }
        let leaf = matching_leaf(host);
        if let Some(status) = answer.filter(|_| is_own) {
            assert!(leaf.not_after >= expiry(status), "a reported certificate is lost");
            assert_eq!(status["id"], checks::id(host).to_string());
            assert!(!checks::record(host).parents.is_empty(), "a confirmed join is lost");
        }
    }

    fn note(&mut self, operation: Operation, label: String, answer: Option<Value>) {
        match (operation, answer) {
            (Operation::Join, _) => {
                let id = checks::id(&self.agent);
                self.members.push(Member { name: label, id, is_revoked: false });
            }
            (Operation::Revocation, Some(_)) => {
                self.members.iter_mut().nth_back(1).unwrap().is_revoked = true;
            }
            (Operation::Message, Some(_)) => {
                checks::receive(&self.agent, &BTreeSet::from([label]));
            }
            (Operation::Rotation, Some(secret)) => self.standing_secret = secret,
            // It may have been stored unconfirmed.
            (Operation::Rotation, None) => {
                self.standing_secret = self.controller.token("agent").into();
            }
            (Operation::Revocation | Operation::Message | Operation::Renewal, _) => {}
        }
    }

    /// Everything that was ever confirmed must have outlasted all the cuts since.
    fn audit(&self) {
        // The agent shows its voucher when it links, which is how a lost renewal would be noticed.
        self.controller.wait_for_member(&self.members.last().unwrap().name, "online");
        let ask = |request| operate(&self.controller, request).unwrap();
        let log = ask(json!({ "Audit": { "name": null, "limit": 50 } }));
        assert!(!log.to_string().contains("history-lost"), "{log:#}");

        assert_eq!(checks::id(&self.controller), self.controller_id);
        assert_eq!(ask(json!({ "TokenShow": { "tier": "agent" } })), self.standing_secret);
        for token in ask(json!("TokenList")).as_array().unwrap() {
            assert!(token["kind"] != "limited" || token["uses_left"] == 0, "unspent: {token}");
        }
        let rows = self.controller.ask_for_members().unwrap();
        for Member { name, id, is_revoked } in &self.members {
            let row = rows.as_array().unwrap().iter().find(|it| it["id"] == id.to_string());
            let row = row.unwrap_or_else(|| panic!("{name} is lost"));
            assert_eq!(row["name"], **name);
            assert!(!is_revoked || row["state"] == "revoked", "{name}'s revocation is lost");
        }
        until("the agent knows of every revocation", || {
            let record = checks::record(&self.agent);
            let mut revoked = self.members.iter().filter(|it| it.is_revoked);
            revoked.all(|it| record.home().unwrap().has_revoked(it.id))
        });
    }
}
