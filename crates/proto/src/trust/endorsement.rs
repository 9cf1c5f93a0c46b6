//! Checks the chain that an organisation's CA has made from the root's request.

use x509_parser::{
    certificate::X509Certificate,
    extensions::{GeneralName, GeneralSubtree, ParsedExtension},
    x509::X509Name,
};

use super::{inspect, root};
use crate::{
    identity::{Blob, Domain, Pattern, Text, Time, under},
    wire::{Endorsement, ServiceTerms},
};

/// A file may hold more than the chain.
const MAX_CERTIFICATES: usize = 64;

/// Why `root install` does not take a file. Each `Text` is a certificate's subject.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum ChainError {
    /// It has no certificate that can be read.
    #[error(
        "it does not hold 1 to 64 certificates of up to 16 KiB, in PEM or DER; convert PKCS#7 with `openssl pkcs7 -print_certs`"
    )]
    Unreadable,
    /// None is for the root's key.
    #[error(
        "{0} is for another key than this mesh's root; have the output of `meshjoin root request` signed"
    )]
    OtherKey(Text),
    /// It is the root itself.
    #[error(
        "that is the root's own certificate; have the output of `meshjoin root request` signed by your CA"
    )]
    SelfSigned,
    /// The CA has changed the subject from the second to the first.
    #[error(
        "the CA has changed the subject to {0}, so no chain would lead through it; have it keep {1}, as with `openssl ca -preserveDN`"
    )]
    OtherSubject(Text, Text),
    /// The CA has given the key another identifier.
    #[error(
        "{0} has another subject key identifier than the request, so OpenSSL would not find it; have the CA keep that, or use the key's SHA-1 hash"
    )]
    OtherIdentifier(Text),
    /// The second has not signed the first.
    #[error(
        "{0} is not signed by the {1} in the file, or with an algorithm other than RSA, ECDSA or Ed25519; check that the files belong together"
    )]
    Signature(Text, Text),
    /// It was valid until then.
    #[error("{0} expired at {1}; have it renewed")]
    Expired(Text, Time),
    /// It is valid from then.
    #[error("{0} is not valid until {1}; check both clocks, or wait")]
    NotYetValid(Text, Time),
    /// It may not sign what it must.
    #[error(
        "{0} is not a CA that may sign certificates and CRLs, for TLS servers and clients; have it signed as a subordinate CA"
    )]
    NotCa(Text),
    /// It must allow this many CAs below it.
    #[error("{0} is too constrained: its path length must be {1} or more, for the CAs below it")]
    PathLength(Text, u32),
    /// Its name constraints leave out this.
    #[error("{0} is too constrained: its name constraints must permit {1}")]
    Names(Text, Text),
    /// There are more than eight.
    #[error("the chain has more than 8 CAs; have the request signed higher up")]
    TooLong,
}

/// `own_name` and `patterns` are what the root is confined to. Also returns notes on what works only in part.
pub(super) fn check(
    file: &[u8],
    root: &[u8],
    (own_name, patterns): &(String, Vec<Pattern>),
    domain: &Domain,
    now: Time,
) -> Result<(Endorsement, Vec<String>), ChainError> {
    let blocks = pem::parse_many(file).unwrap_or_default();
    let mut ders: Vec<_> =
        blocks.iter().filter(|it| it.tag() == "CERTIFICATE").map(pem::Pem::contents).collect();
    ders.extend(blocks.is_empty().then_some(file));
    let all: Result<Vec<_>, _> = ders.iter().map(|der| inspect::parse(der)).collect();
    let all = all
        .ok()
        .filter(|it| (1..=MAX_CERTIFICATES).contains(&it.len()))
        .ok_or(ChainError::Unreadable)?;
    let root = inspect::parse_up_to(usize::MAX, root).map_err(|_| ChainError::Unreadable)?;
    let chain = order(&all, &root)?;
    for (below, certificate) in (1..).zip(&chain) {
        check_ca(certificate, below, now)?;
        check_names(certificate, own_name, domain)?;
    }
    let not_after =
        chain.iter().map(|it| inspect::time_of(it.validity().not_after)).min().unwrap_or(now);
    let notes = notes(&chain, patterns);
    // Whoever trusts that one has it, and GnuTLS refuses a chain that goes past it.
    let chain = chain
        .into_iter()
        .filter(|it| !is_self_issued(it))
        .map(|it| Blob::from(it.as_raw()))
        .collect();
    Ok((Endorsement { since: now, chain, not_after }, notes))
}

fn notes(chain: &[&X509Certificate], patterns: &[Pattern]) -> Vec<String> {
    let left_out = patterns.iter().filter(|pattern| !chain.iter().all(|it| permits(it, pattern)));
    let mut notes = Vec::from_iter(left_out.map(|it| format!("The chain does not permit all of {it}. Whoever trusts only your CA refuses a service with a name that it leaves out.")));
    if let Some(last) = chain.last().filter(|it| !is_self_issued(it)) {
        let issuer = Text::new(last.issuer());
        notes.push(format!("The file lacks \"{issuer}\". Unless clients trust that CA itself, add it and those above it, and install again."));
    }
    if "any-site.invalid".parse().is_ok_and(|site| chain.iter().all(|it| permits(it, &site))) {
        notes.push("No name constraint confines the chain, so this mesh's root can sign any site for your CA's clients. Have the CA keep the request's extensions.".into());
    }
    notes
}

/// Whether its name constraints leave room for all of this.
fn permits(certificate: &X509Certificate, pattern: &Pattern) -> bool {
    let Ok(Some(constraints)) = certificate.name_constraints() else { return true };
    // For a subtree of the pattern's kind: whether it has all of the pattern, and whether any.
    let judge = |it: &GeneralSubtree| match (&it.base, pattern) {
        (GeneralName::DNSName(base), Pattern::Suffix(name)) => {
            let base = base.trim_start_matches('.').to_ascii_lowercase();
            let has_all = base.is_empty() || under(name.as_str(), &base).is_some();
            Some((has_all, has_all || pattern.has_name(&base)))
        }
        (GeneralName::IPAddress(bytes), Pattern::Range(range)) => {
            let base = super::constraints::range(bytes)?;
            Some((base.contains(range), base.contains(range) || range.contains(&base)))
        }
        _ => None,
    };
    let [permitted, excluded] =
        [&constraints.value.permitted_subtrees, &constraints.value.excluded_subtrees]
            .map(|list| Vec::from_iter(list.iter().flatten().filter_map(judge)));
    (permitted.is_empty() || permitted.iter().any(|it| it.0)) && !excluded.iter().any(|it| it.1)
}

impl Endorsement {
    /// Those of a service's further names that this chain leaves out.
    pub(crate) fn leaves_out(&self, service: &ServiceTerms) -> Vec<String> {
        let chain = Vec::from_iter(self.chain.iter().filter_map(|it| inspect::parse(it).ok()));
        let names = service
            .dns
            .iter()
            .map(ToString::to_string)
            .chain(service.ips.iter().map(ToString::to_string));
        names
            .filter(|name| {
                name.parse().is_ok_and(|name| !chain.iter().all(|it| permits(it, &name)))
            })
            .collect()
    }
}

fn subject(certificate: &X509Certificate) -> Text {
    Text::new(format_args!("\"{}\"", certificate.subject()))
}

fn is_same(one: &X509Name, other: &X509Name) -> bool {
    let values = |name: &X509Name| {
        name.iter_attributes()
            .map(|it| (it.attr_type().to_owned(), it.as_slice().to_vec()))
            .collect::<Vec<_>>()
    };
    values(one) == values(other)
}

fn is_self_issued(certificate: &X509Certificate) -> bool {
    is_same(certificate.subject(), certificate.issuer())
}

/// From the root's key upward, as far as the file goes.
fn order<'a>(
    all: &'a [X509Certificate<'a>],
    root: &X509Certificate,
) -> Result<Vec<&'a X509Certificate<'a>>, ChainError> {
    let mut own = all.iter().filter(|it| it.public_key().raw == root.public_key().raw).peekable();
    own.peek().ok_or_else(|| ChainError::OtherKey(subject(&all[0])))?;
    let first = own.find(|it| !is_self_issued(it)).ok_or(ChainError::SelfSigned)?;
    if !is_same(first.subject(), root.subject()) {
        return Err(ChainError::OtherSubject(subject(first), subject(root)));
    }
    let expected = inspect::key_of(root).map(root::key_identifier).unwrap_or_default();
    if first.extensions().iter().any(|it| matches!(it.parsed_extension(), ParsedExtension::SubjectKeyIdentifier(id) if id.0 != expected)) {
        return Err(ChainError::OtherIdentifier(subject(first)));
    }
    let mut chain = vec![first];
    while let Some(last) = chain.last().copied().filter(|it| !is_self_issued(it)) {
        let mut issuers = all.iter().filter(|it| is_same(it.subject(), last.issuer())).peekable();
        let Some(named) = issuers.peek().map(|it| subject(it)) else { break };
        let issuer = issuers.find(|it| last.verify_signature(Some(it.public_key())).is_ok());
        chain.push(issuer.ok_or_else(|| ChainError::Signature(subject(last), named))?);
        if chain.len() > root::MAX_CHAIN {
            return Err(ChainError::TooLong);
        }
    }
    Ok(chain)
}

/// `below` is how many CAs come between it and a leaf.
fn check_ca(certificate: &X509Certificate, below: u32, now: Time) -> Result<(), ChainError> {
    let [from, to] =
        [certificate.validity().not_before, certificate.validity().not_after].map(inspect::time_of);
    let basic = certificate.basic_constraints().ok().flatten().map(|it| it.value);
    let is_too_narrow = certificate.extensions().iter().any(|it| match it.parsed_extension() {
        ParsedExtension::KeyUsage(usage) => {
            !usage.key_cert_sign() || (below == 1 && !usage.crl_sign())
        }
        ParsedExtension::ExtendedKeyUsage(usage) => {
            !(usage.any || (usage.server_auth && usage.client_auth))
        }
        _ => false,
    });
    if now >= to {
        Err(ChainError::Expired(subject(certificate), to))
    } else if now + super::profile::BACKDATE < from {
        Err(ChainError::NotYetValid(subject(certificate), from))
    } else if is_too_narrow || !basic.map_or(is_self_issued(certificate), |it| it.ca) {
        Err(ChainError::NotCa(subject(certificate)))
    } else if basic.and_then(|it| it.path_len_constraint).is_some_and(|len| len < below) {
        Err(ChainError::PathLength(subject(certificate), below))
    } else {
        Ok(())
    }
}

/// Whether it leaves room for the DNS name, the SPIFFE id and the subject of every leaf.
fn check_names(
    certificate: &X509Certificate,
    own_name: &str,
    domain: &Domain,
) -> Result<(), ChainError> {
    let Some(constraints) = certificate.name_constraints().ok().flatten().map(|it| it.value) else {
        return Ok(());
    };
    let covers = |base: &str| {
        base.is_empty()
            || under(own_name, &base.trim_start_matches('.').to_ascii_lowercase()).is_some()
    };
    // Each says which kind of name the subtree is, whether it has all of the mesh's, and whether any.
    let judge = |subtree: &GeneralSubtree| match &subtree.base {
        GeneralName::DNSName(base) => Some((
            0,
            covers(base),
            covers(base) || under(&base.to_ascii_lowercase(), own_name).is_some(),
        )),
        GeneralName::URI(base) => {
            let has_all = if let Some(parent) = base.strip_prefix('.') {
                covers(base) && (own_name == domain.as_str() || parent != own_name)
            } else {
                *base == own_name && own_name != domain.as_str()
            };
            Some((1, has_all, has_all || under(base, own_name).is_some()))
        }
        GeneralName::DirectoryName(base) => {
            let has_any = base.iter_rdn().take(1).all(|first| {
                first.iter().all(|it| {
                    base.iter_organization().next() == Some(it)
                        && it.as_str() == Ok(domain.as_str())
                })
            });
            Some((2, has_any && base.iter_rdn().count() <= 1, has_any))
        }
        _ => None,
    };
    let [permitted, excluded] = [&constraints.permitted_subtrees, &constraints.excluded_subtrees]
        .map(|list| list.iter().flatten().filter_map(judge).collect::<Vec<_>>());
    let needs = [
        format!("the DNS names under {own_name}"),
        format!("the URIs of {own_name} and of the hosts under it"),
        format!("the subjects under O={domain}"),
    ];
    for (kind, need) in needs.into_iter().enumerate() {
        let is_left_out = permitted.iter().any(|it| it.0 == kind)
            && !permitted.iter().any(|it| it.0 == kind && it.1);
        if is_left_out || excluded.iter().any(|it| it.0 == kind && it.2) {
            return Err(ChainError::Names(subject(certificate), Text::new(need)));
        }
    }
    Ok(())
}
