//! One scrape's values, gathered into a registry of their own.

use prometheus_client::{
    metrics::{
        counter::{ConstCounter, Counter},
        family::Family,
        gauge::{ConstGauge, Gauge},
    },
    registry::Registry,
};

pub type Labels = Vec<(&'static str, String)>;

pub struct Sheet(pub Registry);

impl Sheet {
    pub fn new() -> Self {
        Self(Registry::with_prefix("meshjoin"))
    }

    pub fn count(&mut self, name: &str, help: &str, value: usize) {
        self.0.register(name, help, ConstGauge::new(value as i64));
    }

    pub fn flag(&mut self, name: &str, help: &str, value: bool) {
        self.count(name, help, value.into());
    }

    /// What is not known is left out, because zero would be a reading.
    pub fn measure(&mut self, name: &str, help: &str, value: Option<f64>) {
        if let Some(value) = value {
            self.0.register(name, help, ConstGauge::new(value));
        }
    }

    pub fn counter(&mut self, name: &str, help: &str, value: u64) {
        self.0.register(name, help, ConstCounter::new(value));
    }

    pub fn counts(&mut self, name: &str, help: &str, rows: impl Iterator<Item = (Labels, usize)>) {
        let family = Family::<Labels, Gauge>::default();
        for (labels, value) in rows {
            family.get_or_create(&labels).set(value as i64);
        }
        self.0.register(name, help, family);
    }

    /// Rows with the same labels add up.
    pub fn counters(&mut self, name: &str, help: &str, rows: impl Iterator<Item = (Labels, u64)>) {
        let family = Family::<Labels, Counter>::default();
        for (labels, value) in rows {
            family.get_or_create(&labels).inc_by(value);
        }
        self.0.register(name, help, family);
    }
}
