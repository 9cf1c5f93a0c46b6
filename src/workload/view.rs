//! What each local user gets, encoded once for all of its streams.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
};

use bytes::Bytes;
use meshjoin_agent::store::user_id;
use meshjoin_proto::{
    identity::{Blob, Holder, Identity, Label, TrustMode},
    state::NodeState,
    trust::{Credential, Statement, jwt},
};
use prost::Message;

use super::{
    grpc::{Code, Status},
    messages::{JwtBundlesResponse, X509BundlesResponse, X509Svid, X509SvidResponse},
    secrets,
};

/// A gRPC client refuses a message of over 4 MiB, and would get no identity for the sake of a field that it ignores.
const MAX_CRLS: usize = 1024 * 1024;

pub fn encode(message: impl Message) -> Bytes {
    message.encode_to_vec().into()
}

pub struct Caller {
    /// In name order. The first is the default.
    pub services: Vec<Identity>,
    pub leaves: Leaves,
}

pub struct Leaves {
    /// The first part of an `X509SvidResponse`. `None` until the default has a leaf, so that no other passes for that.
    pub svids: Option<Bytes>,
    pub secrets: BTreeMap<String, Bytes>,
}

#[derive(Default)]
pub struct Trust {
    /// The other part of an `X509SvidResponse`.
    pub federation: Bytes,
    pub x509_bundles: Bytes,
    pub jwt_bundles: Bytes,
    pub secrets: BTreeMap<String, Bytes>,
}

pub struct View {
    pub state: Arc<NodeState>,
    pub trust: Trust,
    users: Users,
    callers: HashMap<u32, Caller>,
}

/// The id of each held service's user, if it has one.
type Users = Vec<Option<u32>>;

/// It blocks.
fn users(state: &NodeState) -> Users {
    state.held_services().into_iter().map(|(_, terms)| user_id(terms.user.as_ref()?).ok()).collect()
}

impl View {
    /// It blocks.
    pub fn of(state: Arc<NodeState>) -> Self {
        let (users, mut held) = (users(&state), BTreeMap::<_, Vec<_>>::new());
        for (user, (service, _)) in users.iter().zip(state.held_services()) {
            user.iter().for_each(|it| held.entry(*it).or_default().push(&service.name));
        }
        let callers: HashMap<_, _> = held
            .into_iter()
            .filter_map(|(user, names)| Some((user, Caller::of(&state, names)?)))
            .collect();
        let trust = Some(&state)
            .filter(|_| !callers.is_empty())
            .and_then(|it| Trust::of(it))
            .unwrap_or_default();
        Self { state, trust, users, callers }
    }

    /// Whether a user has been made, removed or renumbered. It blocks.
    pub fn has_other_users(&self) -> bool {
        users(&self.state) != self.users
    }

    /// A problem with one of these services. That of one with files is told where they are written.
    pub fn unknown_user(&self, among: &BTreeSet<Label>) -> Option<String> {
        let mut held = self.state.held_services().into_iter().zip(&self.users);
        held.find_map(|((service, terms), id)| {
  let user = terms.user.as_ref().filter(|_| id.is_none() && among.contains(&service.name))?;
  Some(format!("nobody gets the service {}, since there is no user called {user}; create that, or change --user on the controller", service.name))
 })
    }

    pub fn caller(&self, user: u32) -> Result<&Caller, Status> {
        let Some(home) = self.state.home() else {
            return Err(
                Code::Unavailable.because("this node has yet to join; see `meshjoin status`")
            );
        };
        let name = self.state.name.as_ref().map_or("", Label::as_str);
        let is_out = self.state.id.is_some_and(|it| home.has_revoked(it))
            || self.state.parent(&home.region).is_some_and(|it| it.has_revoked_us);
        match self.callers.get(&user) {
            _ if is_out => Err("this node is revoked; see `meshjoin status`".into()),
            Some(caller) => Ok(caller),
            None if home.trust == TrustMode::Direct => Err("direct trust has no services, and only those are served here; use a mesh with regional-ca trust".into()),
            None => Err(format!("no service on this node is for the user {user}; on the controller, run `meshjoin service create NAME --on {name} --user {user}`, or give one that user with `service update`")),
        }
        .map_err(|why| Status(Code::PermissionDenied, why))
    }
}

fn anchors(statement: &Statement) -> Vec<u8> {
    statement.anchors.iter().flat_map(|it| it.certificate.iter().copied()).collect()
}

impl Caller {
    fn of(state: &NodeState, mut names: Vec<&Label>) -> Option<Self> {
        let home = state.home()?;
        names.sort();
        let identity = |name: &&Label| Identity {
            holder: Holder::Service,
            name: (*name).clone(),
            region: home.region.clone(),
            domain: home.domain.clone(),
        };
        let credentials =
            Vec::from_iter(names.iter().filter_map(|it| state.service_credential(it)));
        let default = state.service_credential(names.first()?);
        Some(Self {
            services: names.iter().map(identity).collect(),
            leaves: Leaves::of(home, &credentials, default)?,
        })
    }
}

impl Leaves {
    fn of(
        home: &Statement,
        credentials: &[&Credential],
        default: Option<&Credential>,
    ) -> Option<Self> {
        let svid = |Credential { leaf, key }: &&Credential| {
            Some(X509Svid {
                spiffe_id: leaf.identity.spiffe_id(),
                certificate: leaf.der.to_vec(),
                key: pem::parse(key.0.expose_pem().as_bytes()).ok()?.into_contents(),
                bundle: anchors(home),
                hint: leaf.identity.name.to_string(),
            })
        };
        let svids = credentials.iter().map(svid).collect::<Option<_>>()?;
        Some(Self {
            svids: default.map(|_| encode(X509SvidResponse { svids, ..Default::default() })),
            secrets: secrets::of_leaves(credentials, default),
        })
    }
}

impl Trust {
    fn of(state: &NodeState) -> Option<Self> {
        let (home, regions) = (
            state.home()?,
            Vec::from_iter(state.bundle.as_ref()?.trusted().map(|it| &it.statement)),
        );
        let by_domain = |value: fn(&Statement) -> Vec<u8>| {
            BTreeMap::from_iter(
                regions.iter().map(|it| (format!("spiffe://{}", it.dns_name()), value(it))),
            )
        };
        let crls: Vec<&Blob> =
            regions.iter().flat_map(|it| &it.anchors).filter_map(|it| it.crl.as_ref()).collect();
        let fits = crls.iter().map(|it| it.len()).sum::<usize>() <= MAX_CRLS;
        let crl = Vec::from_iter(crls.into_iter().filter(|_| fits).map(|it| it.to_vec()));
        let mut federated_bundles = by_domain(anchors);
        federated_bundles.remove(&format!("spiffe://{}", home.dns_name()));
        Some(Self {
            federation: encode(X509SvidResponse {
                svids: Vec::new(),
                crl: crl.clone(),
                federated_bundles,
            }),
            x509_bundles: encode(X509BundlesResponse { crl, bundles: by_domain(anchors) }),
            jwt_bundles: encode(JwtBundlesResponse {
                bundles: by_domain(|it| jwt::key_set(it).into()),
            }),
            secrets: secrets::of_trust(home, &regions),
        })
    }
}
