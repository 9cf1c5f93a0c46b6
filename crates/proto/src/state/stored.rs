//! What a node remembers about itself: the contents of `node.json`.

use serde::{Deserialize, Serialize};

use crate::{
    identity::{HostPort, KeyId, Label, Role, SecretId},
    trust::{Bundle, Held, Leaf, Statement},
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
    pub has_revoked_us: bool,
}

impl Parent {
    const MAX_ADDRESSES: usize = 64;

    pub(crate) fn is_introduced_by(&self, home: &Statement) -> bool {
        home.introductions.get(&self.region).is_some_and(|it| it.root == self.root)
            && !home.revoked.contains(&self.root)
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

    /// What is held about a region, this node's own included.
    pub fn held(&self, region: &Label) -> Option<&Held> {
        self.bundle.as_ref()?.get(region)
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

    /// The leaf that a parent has issued or pinned.
    pub fn leaf_from(&self, region: &Label) -> Option<&Leaf> {
        let parent = self.parent(region)?;
        match self.role? {
            Role::Agent => self.leaf.as_ref(),
            Role::Region | Role::Global => parent.membership.as_ref(),
        }
    }

    pub(super) fn set_leaf_from(&mut self, region: &Label, leaf: Leaf) {
        if self.role == Some(Role::Agent) {
            self.leaf = Some(leaf);
        } else if let Some(parent) = self.parent_mut(region) {
            parent.membership = Some(leaf);
        }
    }
}
