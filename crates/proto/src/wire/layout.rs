//! The order of every message's fields, and the number of every kind. This file is the format.
//!
//! Add fields at the end, as options. Give new kinds new numbers. Never reorder or reuse either.

use super::{
    Aging, Ancestry, Answer, Application, Backing, Binding, BrokerOffer, Call, Credentials,
    Difference, DoubtedKey, Doubts, Facts, Frame, Gap, Happening, Hello, InventoryPart, Issued,
    LeafKey, LeafRequest, Letter, Mail, MailError, Member, MemberState, MessageKind, Position,
    Question, Rank, RankedKey, Recovery, RecoveryKey, RecoveryKeys, Refusal, Relayed, Replica,
    Reply, Request, Response, Revocation, RevokedKey, RevokedName, RevokedSerial, SecretState,
    Slot, Succession, Unread, Voucher, VoucherBody, Welcome, Wire, WireError, decode,
};
use crate::{
    choice,
    identity::{OperatorRole, Text},
    record,
    wire::{
        DelegatedCa, Delegation, Endorsement, JwtKey, Naming, Permit, Root, Service, ServiceHolder,
        ServiceTerms,
    },
};

record! {
    Hello { version, abilities, needs }
    Application { hello, name, name_is_explicit, instance, heartbeat_ms, is_controller, roams, holds, voucher, leaf_key,
        was_dismissed, replaces, accept_from }
    Credentials { statement }
    Welcome { hello, name, issued, statement, holds, advertised, clock, heartbeat_ms, certificate_lifetime_s, broker }
    Issued { leaf, voucher }
    LeafKey { key, proof }
    Voucher { body, signer, signature }
    VoucherBody { member, name, secret, admitted_by, joined_at, named_at, issued_at, position, operator, labels,
        labelled_at, believed_from, keys_until, gap }
    Gap { from, to }
    Position { era, run, count }
    Ancestry { lineage, recovery }
    Succession { key, endorsement, recovery }
    Recovery { number, is_stolen, by }
    Rank { restore, number }
    RankedKey { rank, key }
    RecoveryKeys { keys, backings }
    RecoveryKey { key, registered_at, consent, handover }
    Backing { ca, recovery_key, signature }
    Facts { position, recheck, lifetime_s, believed_from, missed, recovery, needs_backup, bindings, secrets,
        keys_until, serials_until, names, keys, serials, naming, strict, root, jwt_keys, doubts,
        agings }
    Aging { era, until, signed_at, is_early }
    JwtKey { ca, key }
    Naming { services, permits, ended_until }
    Service { name, since, terms }
    ServiceTerms { holders, dns, ips, user, lifetime_s, labels, selected }
    ServiceHolder { name, id }
    Permit { root, pattern, since, is_ended }
    Root { certificate, crl, endorsement, aged_until, delegations }
    Endorsement { since, chain, not_after }
    DelegatedCa { region, lineage, number, key, not_after }
    Delegation { ca, patterns, since, renewed_at, not_after, seen, revoked_at, certificate }
    Binding { name, since, dialled, is_held }
    SecretState { tier, tag, since, closed_at, is_suspended, is_ended }
    Doubts { all_at, keys }
    DoubtedKey { at, approved_in }
    RevokedName { name, at, era }
    RevokedKey { key, at, is_name_free, operator }
    RevokedSerial { serial, ca, at, not_after }
    Difference { region, base, result, steps }
    Replica { name, addresses }
    Revocation { id, secret_is_live, secret_is_suspended }
    Member { name, region, tier, id, state, address, last_seen, not_after, latency_ms, overdue_at, operator, labels,
        version, problems }
    Relayed { by, key }
    Unread { to, count, waits_in }
    InventoryPart { digest, span, changed, gone, events }
    Happening { time, kind, name, cause }
    Letter { id, from, to, kind, age_ms, hops, body }
    Slot { seq, id }
}

choice! {
    Request {
        0 Succession,
        1 NetworkQuery,
        2 Query(sealed),
        3 Join(sealed),
        4 Resume { application, leaf },
        5 Later(recovery),
    } else Unknown
}

choice! {
    Response {
        0 Succession(ancestry),
        1 Node(node),
        2 Sealed(sealed),
        3 Denied,
        4 Verdict(verdict),
        5 Unsupported,
        6 Show,
        7 Later(statement),
    } or Self::Unsupported
}

choice! {
    LeafRequest {
        0 Sign(key),
        1 Pin(leaf),
        2 Service(name, key),
    } else Unknown
}

choice! {
    BrokerOffer {
        0 Builtin,
        1 Nats { client_port, bridge_port },
    } else Unknown
}

choice! {
    Refusal {
        0 TokenExpired,
        1 TokenSpent,
        2 TokenBound(name),
        3 NameTaken(name),
        4 NameReserved(name),
        5 RegionTaken(name),
        6 Revoked,
        7 Pending(name),
        8 UnknownMember,
        9 Duplicate,
        10 OtherKindOfMesh { domain, trust },
        11 Invalid(why),
        12 TryLater(why),
    } or Self::Invalid(unknown_reason())
}

choice! {
    Frame {
        0 Ping { latency_us },
        1 Pong { clock, links },
        2 Holds(holds),
        3 Trust { statements, is_answer, differences },
        4 Renew(request),
        5 Renewed(outcome),
        6 Dismissed(refusal),
        7 Ask { id, question },
        8 Answer { id, answer },
        9 Mail { piece, is_last },
        10 Replicas(replicas),
        11 Problems(problems),
    } else Unknown
}

impl Frame {
    /// A list of replicas or problems takes twenty times its bytes in memory, so it may not fill a frame.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self, WireError> {
        const LISTS: [u32; 2] = [10, 11];
        const LIMIT: usize = 1024 * 1024;
        if bytes.len() > LIMIT && LISTS.contains(&u32::read(&mut &*bytes)?) {
            return Err(WireError::TooLarge { len: bytes.len(), limit: LIMIT });
        }
        decode(bytes)
    }
}

choice! {
    Question {
        0 Members,
        1 Revoke { name, free_name, age_ms, keep_secret, by, id },
        2 Resolve { name, hops },
        3 CheckUser { service, user },
        4 Token { service, audience },
        5 Command { id, command, region, relayed },
        6 Unread { sender },
        7 Inventory(part),
    } else Unknown
}

choice! {
    Answer {
        0 Members(members),
        1 Revoked(revocation),
        2 Refused(why),
        3 TryLater(why),
        4 Unsupported,
        5 Addresses(addresses),
        6 NoSuchName,
        7 Yes,
        8 Token(token),
        9 Done(json),
        10 Unread(unread),
        11 Differs,
    } or Self::Unsupported
}

choice! {
    MemberState {
        0 Online,
        1 Offline,
        2 Pending,
        3 Revoked,
        4 Unknown,
    } or Self::Unknown
}

choice! {
    OperatorRole {
        0 Viewer,
        1 Admin,
    } or Self::Viewer
}

choice! {
    Mail {
        0 Call { number, call },
        1 Reply { number, reply },
    } else Unknown
}

choice! {
    Call {
        0 Post { id, to, body },
        1 Fetch { after },
        2 Acknowledge(slots),
        3 Forward(letters),
    } else Unknown
}

choice! {
    Reply {
        0 Done,
        1 Letters(letters),
        2 Forwarded(outcomes),
        3 Unsupported,
    } or Self::Unsupported
}

choice! {
    MessageKind {
        0 Ordinary,
        1 Undelivered(id),
        2 Quota,
    } or Self::Ordinary
}

choice! {
    MailError {
        0 TooLarge,
        1 UnknownRecipient(name),
        2 UnknownRegion(name),
        3 Stopped { sender, controller },
        4 Full(why),
        5 Revoked,
        6 Refused(why),
        7 Unavailable(why),
    } or Self::Refused(unknown_reason())
}

fn unknown_reason() -> Text {
    Text::new("the reason is one that only a later meshjoin can show; upgrade this node")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::wire::encode;

    #[test]
    fn a_list_of_replicas_is_refused_above_a_mebibyte() {
        let replica = Replica { name: "c".parse().unwrap(), addresses: Vec::new() };
        let list =
            |count| Frame::from_bytes(&encode(&Frame::Replicas(vec![replica.clone(); count])));
        assert!(list(1000).is_ok());
        assert!(matches!(list(270_000), Err(WireError::TooLarge { .. })));
    }
}
