//! The messages of the SPIFFE Workload API, and those of Envoy's SDS as far as they are used.

use std::collections::BTreeMap;

use prost::Message;
use prost_types::{Any, Struct};

#[derive(Message)]
pub struct X509SvidResponse {
    #[prost(message, repeated, tag = "1")]
    pub svids: Vec<X509Svid>,
    #[prost(bytes = "vec", repeated, tag = "2")]
    pub crl: Vec<Vec<u8>>,
    #[prost(btree_map = "string, bytes", tag = "3")]
    pub federated_bundles: BTreeMap<String, Vec<u8>>,
}

#[derive(Message)]
#[prost(skip_debug)]
pub struct X509Svid {
    #[prost(string, tag = "1")]
    pub spiffe_id: String,
    #[prost(bytes = "vec", tag = "2")]
    pub certificate: Vec<u8>,
    #[prost(bytes = "vec", tag = "3")]
    pub key: Vec<u8>,
    #[prost(bytes = "vec", tag = "4")]
    pub bundle: Vec<u8>,
    #[prost(string, tag = "5")]
    pub hint: String,
}

impl std::fmt::Debug for X509Svid {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.spiffe_id)
    }
}

#[derive(Message)]
pub struct X509BundlesResponse {
    #[prost(bytes = "vec", repeated, tag = "1")]
    pub crl: Vec<Vec<u8>>,
    #[prost(btree_map = "string, bytes", tag = "2")]
    pub bundles: BTreeMap<String, Vec<u8>>,
}

#[derive(Message)]
pub struct JwtSvidRequest {
    #[prost(string, repeated, tag = "1")]
    pub audience: Vec<String>,
    #[prost(string, tag = "2")]
    pub spiffe_id: String,
}

#[derive(Message)]
pub struct JwtSvidResponse {
    #[prost(message, repeated, tag = "1")]
    pub svids: Vec<JwtSvid>,
}

#[derive(Message)]
pub struct JwtSvid {
    #[prost(string, tag = "1")]
    pub spiffe_id: String,
    #[prost(string, tag = "2")]
    pub token: String,
    #[prost(string, tag = "3")]
    pub hint: String,
}

#[derive(Message)]
pub struct JwtBundlesResponse {
    #[prost(btree_map = "string, bytes", tag = "1")]
    pub bundles: BTreeMap<String, Vec<u8>>,
}

#[derive(Message)]
pub struct ValidateRequest {
    #[prost(string, tag = "1")]
    pub audience: String,
    #[prost(string, tag = "2")]
    pub token: String,
}

#[derive(Message)]
pub struct ValidateResponse {
    #[prost(string, tag = "1")]
    pub spiffe_id: String,
    #[prost(message, optional, tag = "2")]
    pub claims: Option<Struct>,
}

#[derive(Message)]
pub struct DiscoveryRequest {
    #[prost(string, repeated, tag = "3")]
    pub resource_names: Vec<String>,
    #[prost(string, tag = "5")]
    pub response_nonce: String,
}

#[derive(Message)]
pub struct DiscoveryResponse {
    #[prost(string, tag = "1")]
    pub version: String,
    #[prost(message, repeated, tag = "2")]
    pub resources: Vec<Any>,
    #[prost(string, tag = "4")]
    pub type_url: String,
    #[prost(string, tag = "5")]
    pub nonce: String,
}

/// It has one of the last two.
#[derive(Message)]
pub struct Secret {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(message, optional, tag = "2")]
    pub certificate: Option<TlsCertificate>,
    #[prost(message, optional, tag = "4")]
    pub validation: Option<ValidationContext>,
}

#[derive(Message)]
pub struct DataSource {
    #[prost(bytes = "vec", tag = "2")]
    pub inline: Vec<u8>,
}

#[derive(Message)]
pub struct TlsCertificate {
    #[prost(message, optional, tag = "1")]
    pub chain: Option<DataSource>,
    #[prost(message, optional, tag = "2")]
    pub key: Option<DataSource>,
}

#[derive(Message)]
pub struct ValidationContext {
    #[prost(message, optional, tag = "1")]
    pub trusted_ca: Option<DataSource>,
    #[prost(message, optional, tag = "7")]
    pub crl: Option<DataSource>,
    #[prost(message, optional, tag = "12")]
    pub validator: Option<Extension>,
}

#[derive(Message)]
pub struct Extension {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(message, optional, tag = "2")]
    pub config: Option<Any>,
}

#[derive(Message)]
pub struct SpiffeValidator {
    #[prost(message, repeated, tag = "1")]
    pub trust_domains: Vec<TrustDomain>,
}

#[derive(Message)]
pub struct TrustDomain {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(message, optional, tag = "2")]
    pub bundle: Option<DataSource>,
}
