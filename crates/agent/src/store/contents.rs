//! What the files for other programs should hold.

use std::collections::BTreeMap;

use meshjoin_proto::{
    identity::{Blob, Label, PrivateKey, TrustMode},
    state::NodeState,
    trust::{Bundle, Issuer, Leaf, Statement},
    word_enum,
};
use pem::{EncodeConfig, LineEnding, Pem};
use zeroize::Zeroizing;

pub(super) const KEY: &str = "key.pem";
pub(super) const CERT: &str = "cert.pem";
pub(super) const BUNDLE: &str = "bundle.pem";
pub(super) const CRL: &str = "crl.pem";
pub(super) const REGIONS: &str = "regions";
const FULLCHAIN: &str = "fullchain.pem";
const ROOTS: &str = "roots.pem";
const ROOTS_CRL: &str = "roots-crl.pem";
const COMBINED: &str = "combined.pem";
const KEYSTORE: &str = "keystore.p12";
const TRUSTSTORE: &str = "truststore.p12";
/// The names that version 1 did not write, and that an operator may have used.
pub(super) const LATER_NAMES: [&str; 6] =
    [FULLCHAIN, ROOTS, ROOTS_CRL, COMBINED, KEYSTORE, TRUSTSTORE];

word_enum! {
    /// A further form of the certificate files.
    CertsFormat {
        /// `combined.pem`: the key and the chain.
        Combined = "combined",
        /// `keystore.p12` and `truststore.p12`.
        Pkcs12 = "pkcs12",
    }
}

pub(super) enum Content {
    Text(Zeroizing<String>),
    #[cfg(feature = "pkcs12")]
    Pkcs12(super::pkcs12::Store),
}

pub(super) struct CertFile {
    pub name: String,
    pub content: Content,
}

impl CertFile {
    fn text(name: &str, text: impl Into<String>) -> Self {
        Self { name: name.into(), content: Content::Text(text.into().into()) }
    }

    pub fn is_private(&self) -> bool {
        [KEY, COMBINED, KEYSTORE].contains(&&*self.name)
    }

    pub fn is_in(&self, bytes: &[u8]) -> bool {
        match &self.content {
            Content::Text(text) => text.as_bytes() == bytes,
            #[cfg(feature = "pkcs12")]
            Content::Pkcs12(store) => store.is_in(bytes),
        }
    }

    pub fn bytes(&self) -> std::io::Result<Zeroizing<Vec<u8>>> {
        match &self.content {
            Content::Text(text) => Ok(text.as_bytes().to_vec().into()),
            #[cfg(feature = "pkcs12")]
            Content::Pkcs12(store) => store.bytes(),
        }
    }
}

pub fn to_pem<'a>(label: &str, ders: impl IntoIterator<Item = &'a Blob>) -> String {
    let config = EncodeConfig::new().set_line_ending(LineEnding::LF);
    ders.into_iter().map(|der| pem::encode_config(&Pem::new(label, &**der), config)).collect()
}

fn certificates<'a>(ders: impl IntoIterator<Item = &'a Blob>) -> String {
    to_pem("CERTIFICATE", ders)
}

/// The part that is the same for a node and each of its services.
pub(super) struct Trust<'a> {
    bundle: &'a Bundle,
    regions: BTreeMap<&'a Label, Vec<&'a Blob>>,
    /// What `bundle.pem` has.
    anchors: Vec<&'a Blob>,
    roots: Vec<&'a Blob>,
    crls: String,
    root_crls: String,
}

impl<'a> Trust<'a> {
    /// `None` until the node has a certificate.
    pub fn of(state: &'a NodeState) -> Option<Self> {
        let (bundle, leaf) =
            state.bundle.as_ref().zip(state.leaf.as_ref()).filter(|_| !state.is_unconfirmed())?;
        let (home, statements) =
            (&bundle.home().statement, || bundle.trusted().map(|it| &it.statement));
        let mut regions: BTreeMap<_, Vec<_>> = statements()
            .map(|it| (&it.region, it.anchors.iter().map(|it| &it.certificate).collect()))
            .collect();
        if let Some(own) = regions.get_mut(&home.region) {
            if leaf.issuer == Issuer::Itself && !own.contains(&&leaf.der) {
                own.push(&leaf.der);
            }
            own.extend(state.pins().iter().flat_map(|(_, leaves)| leaves));
        }
        let (anchors, tops) = (
            if home.trust == TrustMode::Direct { regions.clone() } else { bundle.anchors() },
            bundle.roots(),
        );
        // GnuTLS refuses a file with a CRL whose issuer is no anchor.
        let has_anchors =
            |it: &&Statement| anchors.get(&it.region).is_some_and(|own| !own.is_empty());
        let crls = to_pem(
            "X509 CRL",
            statements()
                .filter(has_anchors)
                .flat_map(|it| &it.anchors)
                .filter_map(|it| it.crl.as_ref()),
        );
        let root_crls = to_pem("X509 CRL", tops.iter().map(|it| &it.crl)) + &crls;
        let anchors: Vec<_> = anchors.into_values().flatten().collect();
        let roots = match home.trust {
            TrustMode::Direct => anchors.clone(),
            TrustMode::RegionalCa => regions
                .get(&home.region)
                .into_iter()
                .flatten()
                .copied()
                .chain(tops.iter().map(|it| &it.certificate))
                .collect(),
        };
        Some(Self { bundle, regions, anchors, roots, crls, root_crls })
    }

    /// A whole set, for the node or one of its services.
    pub fn files(&self, leaf: &Leaf, key: &PrivateKey, formats: &[CertsFormat]) -> Vec<CertFile> {
        let chain = self.bundle.chain(leaf);
        let short = || [&leaf.der].into_iter().chain(&chain.delegation);
        let (full, key_text) =
            (Vec::from_iter(short().chain(&chain.endorsement)), key.expose_pem());
        let mut files = vec![
            CertFile::text(CRL, &self.crls),
            CertFile::text(BUNDLE, certificates(self.anchors.iter().copied())),
            CertFile::text(ROOTS_CRL, &self.root_crls),
            CertFile::text(ROOTS, certificates(self.roots.iter().copied())),
            CertFile::text(KEY, &*key_text),
            CertFile::text(CERT, certificates(short())),
            CertFile::text(FULLCHAIN, certificates(full.iter().copied())),
        ];
        if formats.contains(&CertsFormat::Combined) {
            files.push(CertFile::text(
                COMBINED,
                [key_text.as_str(), &certificates(full.iter().copied())].concat(),
            ));
        }
        #[cfg(feature = "pkcs12")]
        if formats.contains(&CertsFormat::Pkcs12) {
            use super::pkcs12::Store;
            let stores = [
                (KEYSTORE, Store::new(Some(key), &full)),
                (TRUSTSTORE, Store::new(None, &self.roots)),
            ];
            files.extend(stores.map(|(name, store)| CertFile {
                name: name.into(),
                content: Content::Pkcs12(store),
            }));
        }
        files.extend(self.regions.iter().map(|(region, ders)| {
            CertFile::text(&format!("{REGIONS}/{region}.pem"), certificates(ders.iter().copied()))
        }));
        files
    }
}
