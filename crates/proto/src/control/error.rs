//! What an operator can ask for in vain.

use std::{path::PathBuf, time::Duration};

use crate::{
    identity::{Domain, HostName, Label, LabelError, Pattern, SecretId, Text, Tier, Time},
    trust::ChainError,
};

/// Why a request cannot be met. Asking again would not help.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum OperatorError {
    /// The ledger has no such member.
    #[error(
        "no member is called {0}; `meshjoin members --all` lists them, and one of another region is NAME.REGION"
    )]
    NoMember(Label),
    /// Neither a member nor an audit entry has the name.
    #[error("no member is called {0}, and no entry names it; `meshjoin members` lists them")]
    NeverHeardOf(Label),
    /// The name is a region's, where an agent's was expected.
    #[error("{0} is a whole region; to withdraw it pass `--region {0}`")]
    IsRegion(Label),
    /// The name is an agent's, where a region's was expected.
    #[error("{0} is an agent; leave out `--region`")]
    IsAgent(Label),
    /// This controller has not introduced that region.
    #[error(
        "this controller has not admitted a region called {0}; run this on the global that did"
    )]
    NoRegion(Label),
    /// The name changed hands while an order waited.
    #[error("the present {0} joined after the order was given, and is left alone")]
    JoinedSince(Label),
    /// The name is this controller's own, or in a global's order that of any of its replicas.
    #[error(
        "{0} is a controller of that region, not an agent; to remove a replica, run this on another replica"
    )]
    IsController(Label),
    /// A revoked member cannot be approved.
    #[error(
        "{0} is revoked, which is for good; `meshjoin forget {0}` frees the name. If a thief of this controller revoked it, `meshjoin restore --stolen` undoes that"
    )]
    RevokedForGood(Label),
    /// The region uses direct trust.
    #[error("direct trust has no CA to rotate; to replace the controller's keys, add --now")]
    NoCa,
    /// A service, a name or the root cannot be as asked.
    #[error(transparent)]
    Naming(#[from] NamingError),
    /// The network tier was named.
    #[error("the network tier has no secret; use agent, region or global")]
    NetworkTier,
    /// This controller's role does not admit the tier.
    #[error("only a global admits the {0} tier; run this there")]
    TierNotAdmitted(Tier),
    /// The tier has no standing secret.
    #[error("the {0} tier has no secret; make one with `meshjoin token rotate --tier {0}`")]
    NoSecret(Tier),
    /// The tier's secret is not the ledger's to change.
    #[error("the {0} secret comes from the settings; put a new one from `meshjoin secret new` in discovery_secret_{0} (MESHJOIN_DISCOVERY_SECRET_{upper}) or its _file, and restart the controller", upper = .0.as_str().to_uppercase())]
    SecretFromSettings(Tier),
    /// The clock reads this.
    #[error("the clock reads {0}, so a token would have the wrong lifetime; set the clock")]
    ClockNotSet(Time),
    /// There are 10,000 live ones.
    #[error("there are 10,000 unexpired tokens; revoke some, or make one with many uses")]
    TooManyTokens,
    /// The ledger has no such token.
    #[error("no token has the id {0}; `meshjoin token list` shows them")]
    NoToken(SecretId),
    /// The token is this tier's standing secret.
    #[error("that is the standing secret; replace it with `meshjoin token rotate --tier {0}`")]
    StandingSecret(Tier),
    /// The controller of the first region was asked about the second.
    #[error(
        "this controller runs only the region {0}; run this on {1}'s controller or on its global"
    )]
    NotGlobal(Label, Label),
    /// The region is not a member of this global.
    #[error(
        "{0} is not one of this global's regions; `meshjoin members` lists them. For another, run this on its own controller or global"
    )]
    NotOwnRegion(Label),
    /// The region waits for approval.
    #[error("the region {0} is pending; run this on its own controller")]
    RegionPending(Label),
    /// The region is withdrawn.
    #[error("the region {0} is revoked; run this on its own controller")]
    RegionRevoked(Label),
    /// The node is in another region, to which this cannot be passed on.
    #[error("{0}.{1} is not in this region; run this on the controller of {1}")]
    Elsewhere(Label, Label),
    /// The region turned an order down, in these words.
    #[error("{0} answers: {1}")]
    RegionAnswers(Label, Text),
    /// The member that asked is no operator.
    #[error(
        "this node is an agent, and no operator; run the command on its controller, or on a machine that has joined with a token from `meshjoin token create --operator admin`"
    )]
    NotOperator,
    /// A viewer asked for a change or a secret.
    #[error(
        "this node is a viewer, which changes nothing and sees no secret; run the command as an admin"
    )]
    OnlyViewer,
    /// This region's `global_may` is `revoke`.
    #[error(
        "{0} lets its global only list and revoke agents; run this in {0}, or set global_may = \"manage\" on its controller"
    )]
    GlobalMayNot(Label),
    /// No setting lets a global do that in this region.
    #[error(
        "no global can do that in {0}; run this on its controller, or as one of its own admins"
    )]
    NeverFromGlobal(Label),
    /// The token cannot grant that, for this reason.
    #[error("{0}")]
    Grants(&'static str),
    /// The labels cannot be as asked.
    #[error(transparent)]
    Labels(#[from] LabelError),
    /// The controller of an operator turned its command down, in these words.
    #[error("{0}")]
    ControllerAnswers(Text),
    /// The broker is NATS.
    #[error("this controller's broker reports no storage per sender, so it stops nobody")]
    NoQuota,
    /// It would be over 4 GiB.
    #[error(
        "the backup would be over 4 GiB, which `restore` refuses; have the waiting messages read first"
    )]
    BackupTooLarge,
    /// `ledger_key_file` holds a key that the ledger has or had, a join secret, or a key file's.
    #[error(
        "a copy of a replica's disk holds the ledger key too; put a new one from `meshjoin secret new`, used for nothing else, in ledger_key_file on every replica, without restarting them, and run this again"
    )]
    SameLedgerKey,
    /// The region's backups are under another key file.
    #[error(
        "this region's backups are under another key file; use that one, replace it with --old-key-file FILE, or if it is lost pass --lost-key"
    )]
    OtherKeyFile,
    /// `--old-key-file` is not the region's.
    #[error(
        "--old-key-file is not the key file of this region's last backup; name that one, or if it is lost pass --lost-key"
    )]
    NotOldKeyFile,
    /// The backup is under a key file that the region had before.
    #[error(
        "that key file has been replaced, so nodes would refuse this backup; use one that was taken with the new key file"
    )]
    ReplacedKeyFile,
    /// The key file holds a secret that the controller has too.
    #[error(
        "that key is also one of this controller's secrets, so a thief of its disk would have it; make another with `meshjoin secret new`"
    )]
    KeyFileReused,
    /// The region has had 256.
    #[error("this region has had 256 key files, which is the limit; go on with the last")]
    TooManyKeyFiles,
    /// The node is an agent.
    #[error("only a controller has a region to keep; leave out --keep-region")]
    NoRegionToKeep,
    /// A restore found a node in this folder.
    #[error("{place} already holds a node; restore into another --state-dir, or first run `meshjoin reset --yes`", place = .0.display())]
    StateDirInUse(PathBuf),
}

/// Why a service, a name or the root cannot be as asked.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum NamingError {
    /// The region uses direct trust.
    #[error(
        "direct trust has no CA, and only a CA can sign for services, further names or a root; use a mesh with regional-ca trust"
    )]
    DirectTrust,
    /// There is no such service.
    #[error("no service is called {0}; `meshjoin service list` shows them")]
    NoService(Label),
    /// There is such a service already.
    #[error("the service {0} exists; change it with `meshjoin service update {0}`")]
    ServiceExists(Label),
    /// A member, a controller, a region or another service has this name.
    #[error(
        "the name {0} is taken by a member, a controller, a region or another service; choose another"
    )]
    NameTaken(Label),
    /// This member is pending or revoked.
    #[error(
        "{0} is waiting for approval or revoked, so it can hold no service; see `meshjoin members`"
    )]
    NotApproved(Label),
    /// This is a region, where a member was expected.
    #[error("{0} is a whole region; run this on its controller, and name members there")]
    IsRegion(Label),
    /// Nobody would hold the service.
    #[error(
        "a service needs a member to hold it; name one with --on or --label, or use `meshjoin service delete`"
    )]
    NoHolder,
    /// The service does not have this holder.
    #[error("{0} does not hold that service; `meshjoin service list` shows who does")]
    NotHolder(Label),
    /// This member holds the service because of its labels.
    #[error("{0} holds that service because of its labels; change those with `meshjoin label {0}`")]
    HeldByLabel(Label),
    /// This name or address is outside what `names allow` has added.
    #[error("this region may not sign {0}; allow it first with `meshjoin names allow {0}`")]
    NotAllowed(String),
    /// The first is of the mesh's domain, and is not one name under the region's own, the second.
    #[error(
        "{0} is of the mesh's own domain, where this region has only the names under {1}, each for one member or service; choose another"
    )]
    NotOwnName(HostName, String),
    /// This pattern has names of the mesh's domain.
    #[error(
        "{0} has names of the mesh's own domain {1}, where each region has its own and no other; leave it out"
    )]
    MeshDomain(Pattern, Domain),
    /// It is not in the list.
    #[error(
        "{0} is not in that list; `meshjoin names list` shows what is, and a global takes a grant back with `meshjoin names withdraw`"
    )]
    NoPattern(Pattern),
    /// This service has a name or address that would no longer be allowed.
    #[error("the service {0} has {1}; first take that from it with `meshjoin service update {0}`")]
    InUse(Label, String),
    /// The lifetime is over this, or under five seconds.
    #[error("a service's lifetime is from 5s to a quarter of ca_lifetime, which is {}", humantime::format_duration(*.0))]
    Lifetime(Duration),
    /// There would be more than so many of these.
    #[error("the limit is {0} {1}; remove some first")]
    TooMany(usize, &'static str),
    /// This member cannot give files to the service's user, for this reason.
    #[error("on {0}, {1}")]
    User(Label, Text),
    /// Only a global grants names.
    #[error(
        "only a global grants names; run this on the region's global, or use `meshjoin names allow` for this region's own members"
    )]
    NotGlobal,
    /// The root is that of this global.
    #[error("this region's root is that of its global {0}; run this there")]
    RootElsewhere(Label),
    /// The file is not a chain for the root.
    #[error("cannot install that file: {0}")]
    Chain(#[from] ChainError),
}
