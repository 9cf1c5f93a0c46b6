//! The least that a joiner must do: make a key, and get a certificate for it from the benchmark's
//! floor. It stores nothing, and is a program of its own so that it starts as fast as it can.

use meshjoin_agent::transport::Dialer;
use meshjoin_proto::{
    identity::{Blob, PrivateKey},
    join::Progress,
};

#[tokio::main(flavor = "current_thread")]
async fn main() {
    let address = std::env::args().nth(1).expect("give the floor's address").parse().unwrap();
    let dialer = Dialer::anonymous(&PrivateKey::generate().unwrap()).unwrap();
    let mut connection = dialer.dial(&address, &Progress::default()).await.unwrap();
    let leaf: Blob = connection.ask(&()).await.unwrap();
    assert!(leaf.len() > 200);
}
