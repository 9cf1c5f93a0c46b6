//! What happens in a run. A story prints as sentences, and with `{:?}` as the Rust that makes it.

use std::fmt;

use meshjoin_proto::identity::TrustMode;

/// A machine, a node or a region. A controller's machine has the name of its region.
pub type Name = &'static str;

#[derive(Clone, Debug, PartialEq)]
pub struct Story {
    /// Fixes the network's delays and the nodes' own random choices.
    pub seed: u64,
    pub trust: TrustMode,
    pub acts: Vec<Act>,
}

/// An act that names something which is not there does nothing, so any can be left out.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Act {
    /// It becomes a peer of each global before it.
    FoundGlobal {
        region: Name,
    },
    FoundRegion {
        region: Name,
        parent: Option<Name>,
        forgets: bool,
        shares_secret: bool,
    },
    Join {
        machine: Name,
        name: Name,
        region: Name,
        with: Ticket,
        roams: bool,
    },

    CreateToken {
        region: Name,
        uses: u32,
        approval: bool,
    },
    RevokeToken {
        region: Name,
    },
    RotateSecret {
        region: Name,
    },
    Approve {
        machine: Name,
    },
    /// On the agent's controller, or on the global above that.
    Revoke {
        machine: Name,
        from_global: bool,
    },
    Forget {
        machine: Name,
    },
    Withdraw {
        global: Name,
        region: Name,
    },
    RotateCa {
        region: Name,
        at_once: bool,
    },
    /// With `new_key`, under one that replaces the last by `--old-key-file`.
    Backup {
        region: Name,
        new_key: bool,
    },
    Restore {
        region: Name,
        stolen: bool,
    },
    /// A second controller, `c2`, on the region's ledger.
    AddReplica {
        region: Name,
    },
    /// On the region's first controller, or by an order from its global.
    RevokeReplica {
        region: Name,
        from_global: bool,
    },
    /// The ledger becomes that of the snapshot, under the running controllers.
    FailOver {
        region: Name,
    },
    /// So many agents, which are on no machine, join and are forgotten.
    Churn {
        region: Name,
        count: u32,
    },
    /// More keys are forgotten at once than a statement lists.
    Purge {
        region: Name,
    },
    /// `reset --keep-region`, and a start with the secret of another global.
    Move {
        region: Name,
        global: Name,
    },
    /// `reset`, and a start with the same secret under another name.
    Wipe {
        machine: Name,
        name: Name,
    },
    /// Its controller gives it the service `db`, or takes that from it.
    Serve {
        machine: Name,
        is_ended: bool,
    },
    /// The region allows a further name and gives it to `db`, and its global grants that. Or the global withdraws it.
    Grant {
        region: Name,
        is_ended: bool,
    },
    /// A token for one operator, which becomes the region's last.
    Invite {
        region: Name,
        is_admin: bool,
    },
    /// The same with `--replace`, for this name.
    InviteSuccessor {
        region: Name,
        name: Name,
    },
    /// Its key asks twice, under one id, for a token of its own region or of that one.
    Operate {
        machine: Name,
        region: Option<Name>,
    },
    /// Its controller gives it the label by which the service `db` is held, or takes that from it.
    Label {
        machine: Name,
        is_ended: bool,
    },
    Send {
        region: Name,
        machine: Name,
    },

    Crash {
        machine: Name,
    },
    Start {
        machine: Name,
    },
    Restart {
        machine: Name,
    },
    Snapshot {
        machine: Name,
    },
    Revert {
        machine: Name,
    },
    CutOff {
        machine: Name,
    },
    Reconnect {
        machine: Name,
    },
    /// So many in a thousand packets are lost, and with each its connection.
    Weather {
        longest_delay_ms: u64,
        loss: u32,
    },
    SetClock {
        machine: Name,
        hours_off: i64,
    },

    /// A thief copies an agent's disk and runs it, or keeps a controller's.
    CopyDisk {
        machine: Name,
    },
    /// A thief answers at a controller's address: with its copy, or else with its agent secret.
    Impersonate {
        region: Name,
    },
    /// A thief runs a command on the copy of a controller, which it starts if need be.
    Misuse {
        region: Name,
        deed: Deed,
    },
    /// A thief tries the key in an agent's `certs_dir` as that agent's own.
    CopyCerts {
        machine: Name,
    },
    StopThieves,
    Wait {
        hours: u32,
    },
    /// The act after the next comes this soon, and not once things have settled.
    Hurry {
        millis: u64,
    },
}

/// What a joiner holds.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Ticket {
    /// What `token show` prints now.
    Standing,
    /// The standing secret before the last rotation.
    Former,
    /// The last limited token.
    Token,
    /// One of its own making.
    Guess,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Deed {
    /// Every member.
    Revoke,
    Rotate,
    /// `backup --lost-key` with a key of its own, then `restore --stolen`.
    Restore,
    /// `backup --lost-key` twice, the second time with its clock over a month ahead.
    Claim,
    /// An agent of its own joins the copy, and then dials the region's address.
    Enroll,
    /// More made-up keys than a statement carries on as doubted.
    Flood,
}

impl Act {
    /// The same act with one particular fewer, for each that it has.
    fn plainer(self) -> Vec<Self> {
        let all = match self {
            Self::FoundRegion { region, parent, forgets, shares_secret } => vec![
                Self::FoundRegion { region, parent: None, forgets, shares_secret },
                Self::FoundRegion { region, parent, forgets: false, shares_secret },
                Self::FoundRegion { region, parent, forgets, shares_secret: false },
            ],
            Self::Join { machine, name, region, with, roams } => vec![
                Self::Join { machine, name, region, with, roams: false },
                Self::Join { machine, name, region, with: Ticket::Standing, roams },
            ],
            Self::Revoke { machine, .. } => vec![Self::Revoke { machine, from_global: false }],
            Self::RotateCa { region, .. } => vec![Self::RotateCa { region, at_once: false }],
            Self::Backup { region, .. } => vec![Self::Backup { region, new_key: false }],
            Self::Restore { region, .. } => vec![Self::Restore { region, stolen: false }],
            _ => Vec::new(),
        };
        all.into_iter().filter(|it| *it != self).collect()
    }
}

impl fmt::Display for Act {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let only = |holds: bool, words: &'static str| if holds { words } else { "" };
        match *self {
            Self::FoundGlobal { region } => write!(f, "The global {region} is founded"),
            Self::FoundRegion { region, parent, forgets, shares_secret } => write!(
                f,
                "The region {region} is founded under {}{}{}",
                parent.unwrap_or("no global"),
                only(forgets, ", with forget_after"),
                only(shares_secret, ", with a shared agent secret")
            ),
            Self::Join { machine, name, region, with, roams } => {
                let ticket = match with {
                    Ticket::Standing => "the secret",
                    Ticket::Former => "the former secret",
                    Ticket::Token => "the last token",
                    Ticket::Guess => "a guess",
                };
                write!(
                    f,
                    "{machine} joins {region} as {name} with {ticket}{}",
                    only(roams, ", and may roam")
                )
            }
            Self::CreateToken { region, uses, approval } => {
                write!(f, "{region} makes a token for {uses}{}", only(approval, ", with approval"))
            }
            Self::RevokeToken { region } => write!(f, "{region} revokes its last token"),
            Self::RotateSecret { region } => write!(f, "{region} rotates its agent secret"),
            Self::Approve { machine } => write!(f, "{machine} is approved"),
            Self::Revoke { machine, from_global } => {
                write!(f, "{machine} is revoked{}", only(from_global, " from its global"))
            }
            Self::Forget { machine } => write!(f, "{machine} is forgotten"),
            Self::Withdraw { global, region } => write!(f, "{global} withdraws {region}"),
            Self::RotateCa { region, at_once } => {
                write!(f, "{region} rotates its CA{}", only(at_once, " now"))
            }
            Self::Backup { region, new_key } => {
                write!(f, "{region} is backed up{}", only(new_key, " under a new key"))
            }
            Self::Restore { region, stolen } => {
                write!(f, "{region} is restored from its backup{}", only(stolen, ", as stolen"))
            }
            Self::AddReplica { region } => write!(f, "{region} gets a replica"),
            Self::RevokeReplica { region, from_global } => write!(
                f,
                "The replica of {region} is revoked{}",
                only(from_global, " from its global")
            ),
            Self::FailOver { region } => {
                write!(f, "The database of {region} fails over to its snapshot")
            }
            Self::Churn { region, count } => {
                write!(f, "{count} agents join {region} and are forgotten")
            }
            Self::Purge { region } => write!(f, "{region} forgets too many keys to list"),
            Self::Misuse { region, deed } => {
                let deed = match deed {
                    Deed::Revoke => "revokes every member",
                    Deed::Rotate => "rotates the CA now",
                    Deed::Restore => "restores it with a key of its own",
                    Deed::Claim => "names two keys of its own, a month apart by its clock",
                    Deed::Enroll => "enrolls an agent",
                    Deed::Flood => "revokes too many keys to carry on",
                };
                write!(f, "A thief with the disk of {region} {deed}")
            }
            Self::CopyCerts { machine } => {
                write!(f, "A thief dials with the certificate files of {machine}")
            }
            Self::Move { region, global } => write!(f, "{region} moves to {global}"),
            Self::Wipe { machine, name } => write!(f, "{machine} is wiped, and starts as {name}"),
            Self::Serve { machine, is_ended: false } => write!(f, "{machine} is given the service"),
            Self::Serve { machine, is_ended: true } => write!(f, "{machine} loses the service"),
            Self::Grant { region, is_ended: false } => {
                write!(f, "{region} is granted a further name")
            }
            Self::Grant { region, is_ended: true } => write!(f, "{region} loses its grant"),
            Self::Invite { region, is_admin } => write!(
                f,
                "{region} makes a token for {}",
                if is_admin { "an admin" } else { "a viewer" }
            ),
            Self::InviteSuccessor { region, name } => {
                write!(f, "{region} makes a token that replaces {name}")
            }
            Self::Operate { machine, region } => {
                write!(f, "{machine} asks for a token of {}", region.unwrap_or("its region"))
            }
            Self::Label { machine, is_ended: false } => {
                write!(f, "{machine} is labelled for the service")
            }
            Self::Label { machine, is_ended: true } => write!(f, "{machine} loses its label"),
            Self::Send { region, machine } => write!(f, "{region} sends {machine} a message"),
            Self::Crash { machine } => write!(f, "{machine} crashes"),
            Self::Start { machine } => write!(f, "{machine} starts"),
            Self::Restart { machine } => write!(f, "{machine} crashes and starts again"),
            Self::Snapshot { machine } => write!(f, "A snapshot of {machine} is taken"),
            Self::Revert { machine } => write!(f, "{machine} is reverted to its snapshot"),
            Self::CutOff { machine } => write!(f, "{machine} is cut off"),
            Self::Reconnect { machine } => write!(f, "{machine} is connected again"),
            Self::Weather { longest_delay_ms, loss } => {
                write!(f, "Packets take up to {longest_delay_ms} ms, and {loss} in 1,000 are lost")
            }
            Self::SetClock { machine, hours_off } => {
                write!(f, "The clock of {machine} is set {hours_off} hours off")
            }
            Self::CopyDisk { machine } => write!(f, "A thief copies the disk of {machine}"),
            Self::Impersonate { region } => write!(f, "A thief answers at the address of {region}"),
            Self::StopThieves => write!(f, "The thieves' machines stop"),
            Self::Wait { hours } => write!(f, "{hours} hours pass"),
            Self::Hurry { millis } => write!(f, "Only {millis} ms pass after the next act"),
        }
    }
}

impl fmt::Display for Story {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "  With {} trust:", self.trust)?;
        self.acts.iter().try_for_each(|act| writeln!(f, "  {act}."))
    }
}

/// The shortest story that is found by leaving out acts and particulars, and of which `fails` still holds.
pub fn shrink(mut story: Story, fails: &impl Fn(&Story) -> bool) -> Story {
    let mut chunk = story.acts.len().div_ceil(2).max(1);
    loop {
        let (before, mut end) = (story.acts.len(), story.acts.len());
        while end > 0 {
            let (mut shorter, start) = (story.clone(), end.saturating_sub(chunk));
            shorter.acts.drain(start..end);
            if fails(&shorter) {
                story = shorter;
            }
            end = start;
        }
        if chunk == 1 && story.acts.len() == before {
            break;
        }
        chunk = chunk.div_ceil(2);
    }
    let with = |at: usize, act| {
        let mut other = story.clone();
        other.acts[at] = act;
        other
    };
    let plainer = story
        .acts
        .iter()
        .enumerate()
        .flat_map(|(at, act)| act.plainer().into_iter().map(move |act| (at, act)));
    match plainer.map(|(at, act)| with(at, act)).find(fails) {
        Some(plainer) => shrink(plainer, fails),
        None => story,
    }
}
