//! Messages: one suite for both brokers, then what only the built-in one has.

pub mod misbehaving;
mod problems;
mod quota;
mod suite;

use crate::common::on_both_brokers;

on_both_brokers!(
    super::suite:
    members_and_controllers_reach_each_other,
    direct_trust_carries_messages_across_regions,
    messages_cross_peered_globals,
    a_message_may_be_one_mebibyte_of_any_bytes,
    an_unknown_recipient_is_an_error_or_a_notice,
    a_message_waits_for_its_recipient_and_for_the_bridge,
    only_what_was_written_out_is_acknowledged,
    a_thousand_messages_cross_once_and_in_order_through_crashes,
    revocation_closes_a_members_channels,
    a_new_holder_of_a_name_gets_none_of_the_old_mail,
    a_flood_holds_up_neither_renewal_nor_revocation,
);
