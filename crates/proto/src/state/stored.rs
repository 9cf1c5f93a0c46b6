//! What a node remembers about itself: the contents of `node.json`.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::ServiceCredential;
use crate::{
    identity::{HostPort, KeyId, Label, OperatorRole, PrivateKey, Role, SecretId, StoredKey},
    trust::{Bundle, Credential, Held, Leaf, Statement},
    wire::Voucher,
};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct StoredState {
    /// Set once the key is on disk. From then on a missing key is an error.
    pub id: Option<KeyId>,
    /// These are set together: at an agent's first join, or when a controller's ledger exists.
    pub role: Option<Role>,
    pub name: Option<Label>,
    pub bundle: Option<Bundle>,
    /// The leaf in `cert.pem`.
    pub leaf: Option<Leaf>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub leaf_key: Option<StoredKey>,
    /// On a controller: a leaf for the same key, with its addresses.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub addressed_leaf: Option<Leaf>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub services: BTreeMap<Label, ServiceCredential>,
    /// A controller's key, once it has replaced its first. It is here so that it changes with `id`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub new_key: Option<NewKey>,
    /// The region's fresh start when this controller's key was made.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fresh_start: Option<KeyId>,
    /// Marks its files in `certs_dir`, if that is not its first id. A restored controller has it from the backup.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub files_id: Option<KeyId>,
    /// It came from a backup, so it may have a parent that it has yet to hear of.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub was_restored: bool,
    /// One at most, except on a global, where they are the peers that it dials.
    pub parents: Vec<Parent>,
    /// The operator has told this controller to leave its parents, and the ledger has yet to hear.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_leaving_parents: bool,
    /// The region was made by a `join`, only so that it could ask for admission. See
    /// [`Self::is_unconfirmed`].
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_provisional: bool,
    /// Where copies of the key are, for `reset`, if that is outside the state directory.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub certs_dir: Option<std::path::PathBuf>,
    /// The same for the keys of services.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub service_dirs: Vec<std::path::PathBuf>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct NewKey {
    pub key: StoredKey,
    /// The id of the key that it replaced.
    pub former: KeyId,
    /// The ledger knows a replica by this.
    pub first: KeyId,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Parent {
    pub region: Label,
    pub root: KeyId,
    pub name: Label,
    /// The address that last worked.
    pub address: HostPort,
    pub advertised: Vec<HostPort>,
    pub joined_with: Option<SecretId>,
    /// A controller's leaf as a member of this parent. An agent's is [`StoredState::leaf`].
    pub membership: Option<Leaf>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub membership_key: Option<StoredKey>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub voucher: Option<Voucher>,
    pub has_revoked_us: bool,
}

impl Parent {
    const MAX_ADDRESSES: usize = 64;

    pub(crate) fn new(region: Label, root: KeyId, name: Label, address: HostPort) -> Self {
        let (advertised, joined_with, membership, membership_key, voucher) = Default::default();
        Self {
            region,
            root,
            name,
            address,
            advertised,
            joined_with,
            membership,
            membership_key,
            voucher,
            has_revoked_us: false,
        }
    }

    /// Without what belongs to one controller's key.
    pub(crate) fn for_another_controller(&self) -> Self {
        Self { membership: None, membership_key: None, has_revoked_us: false, ..self.clone() }
    }

    pub(crate) fn is_introduced_by(&self, home: &Statement) -> bool {
        home.introduces(&self.region, self.root)
    }

    /// Adds other places where this parent may be. The oldest give way.
    pub(super) fn learn(&mut self, addresses: impl IntoIterator<Item = HostPort>) {
        for address in addresses.into_iter().take(Self::MAX_ADDRESSES) {
            if !self.advertised.contains(&address) {
                self.advertised.push(address);
            }
        }
        self.advertised.drain(..self.advertised.len().saturating_sub(Self::MAX_ADDRESSES));
    }
}

impl StoredState {
    /// Whether this is only what a failed `join` has left. The same request finds its keys again,
    /// since a parent may have admitted them unheard. For any other there is no node.
    pub fn is_unconfirmed(&self) -> bool {
        self.is_provisional && self.parents.is_empty()
    }

    pub fn confirmed(self) -> Self {
        if self.is_unconfirmed() { Self::default() } else { self }
    }

    /// The statement of this node's own region.
    pub fn home(&self) -> Option<&Statement> {
        self.bundle.as_ref().map(|bundle| &bundle.home().statement)
    }

    /// By its voucher. Its controller goes by the ledger.
    pub fn operator(&self) -> Option<OperatorRole> {
        self.parent(&self.home()?.region)?.voucher.as_ref()?.read()?.operator
    }

    /// What is held about a region, this node's own included.
    pub fn held(&self, region: &Label) -> Option<&Held> {
        self.bundle.as_ref()?.get(region)
    }

    /// The same, or for a parent that has dismissed this node, what it last knew of that.
    pub fn last_known(&self, region: &Label) -> Option<&Held> {
        self.held(region)
            .or_else(|| self.bundle.as_ref()?.last_known(region, self.parent(region)?.root))
    }

    /// The id that the node had at first.
    pub fn first_id(&self) -> Option<KeyId> {
        self.new_key.as_ref().map(|it| it.first).or(self.id)
    }

    pub fn files_id(&self) -> Option<KeyId> {
        self.files_id.or(self.first_id())
    }

    pub(crate) fn replace_key(&mut self, key: PrivateKey, fresh_start: KeyId) {
        let (id, first) = (key.id(), self.first_id());
        self.new_key = Some(NewKey {
            former: self.id.unwrap_or(id),
            first: first.unwrap_or(id),
            key: StoredKey(key),
        });
        (self.id, self.fresh_start) = (Some(id), Some(fresh_start));
        self.parents.iter_mut().for_each(|it| (it.membership, it.membership_key) = (None, None));
    }

    /// Makes a controller forget its global or peers, and returns their names.
    pub fn leave_parents(&mut self) -> Vec<Label> {
        (self.is_leaving_parents, self.is_provisional) = (true, false);
        self.parents.drain(..).map(|parent| parent.region).collect()
    }

    pub fn parent(&self, region: &Label) -> Option<&Parent> {
        self.parents.iter().find(|parent| parent.region == *region)
    }

    pub(super) fn parent_mut(&mut self, region: &Label) -> Option<&mut Parent> {
        self.parents.iter_mut().find(|parent| parent.region == *region)
    }

    /// The leaf that a parent has issued or pinned, if that has a key of its own.
    pub fn credential_from(&self, region: &Label) -> Option<(&Leaf, &PrivateKey)> {
        let parent = self.parent(region)?;
        let (leaf, key) = match self.role? {
            Role::Agent => (&self.leaf, &self.leaf_key),
            Role::Region | Role::Global => (&parent.membership, &parent.membership_key),
        };
        Some((leaf.as_ref()?, &key.as_ref()?.0))
    }

    pub fn leaf_from(&self, region: &Label) -> Option<&Leaf> {
        self.credential_from(region).map(|(leaf, _)| leaf)
    }

    pub(super) fn take_issued(
        &mut self,
        region: &Label,
        credential: Option<Credential>,
        voucher: Option<Voucher>,
    ) {
        let is_agent = self.role == Some(Role::Agent);
        let Some(parent) = self.parents.iter_mut().find(|it| it.region == *region) else { return };
        parent.voucher = voucher.filter(Voucher::fits).or(parent.voucher.take());
        match credential.map(|it| (Some(it.leaf), Some(it.key))) {
            Some(new) if is_agent => (self.leaf, self.leaf_key) = new,
            Some(new) => (parent.membership, parent.membership_key) = new,
            None => {}
        }
    }
}
