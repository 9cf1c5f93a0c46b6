//! The sources that settings turn on, apart from UDP.

mod fixed;

use std::path::Path;

use super::Source;
use crate::config::Config;

/// `rosters` is the folder in which polled sources keep their last good roster.
pub fn from_config(config: &Config, _rosters: &Path) -> Vec<Box<dyn Source>> {
    let mut sources: Vec<Box<dyn Source>> = Vec::new();
    if !config.parent.is_empty() {
        sources.push(Box::new(fixed::Fixed(config.parent.clone())));
    }
    sources
}
