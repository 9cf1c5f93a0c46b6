//! Joining: the joiner's side, the parent's decision, and what an operator can change about it.

pub mod child;
pub mod operator;
pub mod parent;
