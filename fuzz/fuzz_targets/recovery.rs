//! What is read because history was lost: a would-be parent's ancestry, vouchers and differences.

#![no_main]

use std::sync::LazyLock;

use libfuzzer_sys::fuzz_target;
use meshjoin_fuzz::{
    decode_checked, plant,
    region::{self, KEYS},
};
use meshjoin_proto::{
    trust::{Bundle, Statement, lineage, recovery_key::KnownKey},
    wire::{self, Ancestry, Difference, Facts, Voucher},
};

static GENUINE: LazyLock<[Statement; 4]> =
    LazyLock::new(|| region::statements().map(|it| it.try_into().unwrap()));

fuzz_target!(init: plant("recovery", seeds()), |bytes: &[u8]| {
    let (founded, agent) = (&GENUINE[0], Bundle::new(GENUINE[0].clone(), false));
    if let Some(Ancestry { lineage, recovery }) = decode_checked(bytes)
        && lineage::verify(&founded.domain, &founded.region, &lineage, &recovery, &[]).is_ok()
        && lineage[0].key.id() == founded.root()
    {
        let is_followed = agent.home().check_succession(&lineage, &recovery, region::now()).is_ok();
        let is_genuine = GENUINE.iter().any(|it| lineage::common(&it.lineage, &lineage) == lineage.len());
        assert!(is_genuine || !is_followed, "a member follows a lineage that its region never made");
        KnownKey::first_heard(&recovery).in_force(region::now());
    }
    if let Some(voucher) = decode_checked::<Voucher>(bytes) {
        let is_believed = voucher.signer == KEYS[0].public() && voucher.is_signed(founded.identity());
        assert!(!is_believed || voucher.read().is_some_and(|it| it.member == KEYS[2].id()), "an altered voucher is believed");
    }
    decode_checked::<Facts>(bytes);
    let difference = Difference { region: founded.region.clone(), base: founded.fingerprint(), result: founded.fingerprint(), steps: vec![bytes.into()] };
    if let Some(statement) = agent.home().apply(&difference) {
        assert!(wire::encode(&statement).len() <= 3 * founded.size() + bytes.len(), "a few bytes fill the memory");
    }
});

fn seeds() -> Vec<Vec<u8>> {
    let mut relay = Bundle::new(GENUINE[0].clone(), true);
    relay.publish(GENUINE[3].clone());
    let delta =
        relay.home().difference_from(GENUINE[0].fingerprint()).map(|it| it.steps[0].to_vec());
    let ancestries = GENUINE.iter().map(|it| wire::encode(&it.ancestry()));
    ancestries
        .chain([wire::encode(&region::voucher()), wire::encode(GENUINE[3].facts())])
        .chain(delta)
        .collect()
}
