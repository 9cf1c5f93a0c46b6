//! Roles, tiers and trust modes.

/// A word that is not one of the allowed ones.
#[derive(Debug, thiserror::Error)]
#[error("use one of: {}", .0.join(", "))]
pub struct UnknownWord(pub &'static [&'static str]);

/// Defines an enum that is spelled as a word in settings, JSON and the ledger.
#[macro_export]
macro_rules! word_enum {
    ($(#[$doc:meta])* $name:ident { $($(#[$each:meta])* $variant:ident = $word:literal),+ $(,)? }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[derive(serde::Serialize, serde::Deserialize)]
        pub enum $name {
            $($(#[$each])* #[serde(rename = $word)] $variant),+
        }

        impl $name {
            /// The word for it.
            pub fn as_str(self) -> &'static str {
                match self {
                    $(Self::$variant => $word),+
                }
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.pad(self.as_str())
            }
        }

        impl std::str::FromStr for $name {
            type Err = $crate::identity::UnknownWord;

            fn from_str(text: &str) -> Result<Self, Self::Err> {
                match text.to_ascii_lowercase().as_str() {
                    $($word => Ok(Self::$variant),)+
                    _ => Err($crate::identity::UnknownWord(&[$($word),+])),
                }
            }
        }
    };
}

word_enum! {
    /// What a node does in the mesh.
    Role {
        /// Joins a region, and admits nobody.
        Agent = "agent",
        /// Admits agents, and may join a global.
        Region = "region",
        /// Admits agents and regions, and may have peers.
        Global = "global",
    }
}

word_enum! {
    /// The level on which a node joins or asks. Each but `Network` has its own secret.
    Tier {
        /// For agents.
        Agent = "agent",
        /// For regions that join a global.
        Region = "region",
        /// For globals that become peers.
        Global = "global",
        /// Discovery without a secret.
        Network = "network",
    }
}

word_enum! {
    /// How members come to trust each other.
    TrustMode {
        /// Each region's CA signs its members' certificates.
        RegionalCa = "regional-ca",
        /// Each node signs its own, and its controller pins it.
        Direct = "direct",
    }
}

word_enum! {
    /// What a member may have its controller do.
    OperatorRole {
        /// Looks, and sees no secret.
        Viewer = "viewer",
        /// Runs every command but `backup`.
        Admin = "admin",
    }
}

word_enum! {
    /// What a region lets its global do.
    GlobalMay {
        /// List and revoke its agents.
        Revoke = "revoke",
        /// Also run the commands that take `--region`.
        Manage = "manage",
    }
}

impl Role {
    /// Whether it admits others.
    pub fn is_controller(self) -> bool {
        self != Self::Agent
    }

    /// The tier whose secret it joins with.
    pub fn joins_on(self) -> Tier {
        match self {
            Self::Agent => Tier::Agent,
            Self::Region => Tier::Region,
            Self::Global => Tier::Global,
        }
    }

    /// The tiers that it has a secret for.
    pub fn admits(self) -> &'static [Tier] {
        match self {
            Self::Agent => &[],
            Self::Region => &[Tier::Agent],
            Self::Global => &Tier::WITH_SECRET,
        }
    }
}

impl Tier {
    /// All but `Network`.
    pub const WITH_SECRET: [Self; 3] = [Self::Agent, Self::Region, Self::Global];
}
