//! Wall-clock time as a plain value, so that decisions can take it as an argument.

use std::{
    fmt,
    ops::{Add, Sub},
    str::FromStr,
    time::{Duration, Instant, SystemTime, UNIX_EPOCH},
};

use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// Milliseconds since 1970. Arithmetic saturates within the years that X.509 can write.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Time(u64);

impl Time {
    const LATEST: u64 = 253_402_300_799_000;
    /// The start of 2026. A clock that reads earlier has not been set.
    pub(crate) const EARLIEST_PLAUSIBLE: Self = Self(1_767_225_600_000);

    /// Counted from 1970.
    pub fn from_millis(millis: u64) -> Self {
        Self(millis.min(Self::LATEST))
    }

    /// Counted from 1970.
    pub fn from_seconds(seconds: u64) -> Self {
        Self::from_millis(seconds.saturating_mul(1000))
    }

    /// Since 1970.
    pub fn millis(self) -> u64 {
        self.0
    }

    /// Since 1970, rounded down.
    pub fn seconds(self) -> u64 {
        self.0 / 1000
    }

    /// Rounded down to what a certificate can hold.
    pub fn whole_seconds(self) -> Self {
        Self::from_seconds(self.seconds())
    }

    /// Zero if `earlier` is in fact later.
    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_millis(self.0.saturating_sub(earlier.0))
    }

    /// How far apart the two are, whichever is later.
    pub fn distance(self, other: Self) -> Duration {
        Duration::from_millis(self.0.abs_diff(other.0))
    }

    /// Whether a clock that reads this can have been set.
    pub fn is_plausible(self) -> bool {
        self >= Self::EARLIEST_PLAUSIBLE
    }
}

fn millis(duration: Duration) -> u64 {
    duration.as_millis().try_into().unwrap_or(u64::MAX)
}

impl Add<Duration> for Time {
    type Output = Self;

    fn add(self, duration: Duration) -> Self {
        Self::from_millis(self.0.saturating_add(millis(duration)))
    }
}

impl Sub<Duration> for Time {
    type Output = Self;

    fn sub(self, duration: Duration) -> Self {
        Self(self.0.saturating_sub(millis(duration)))
    }
}

impl From<SystemTime> for Time {
    fn from(time: SystemTime) -> Self {
        Self::default() + time.duration_since(UNIX_EPOCH).unwrap_or_default()
    }
}

impl From<Time> for SystemTime {
    fn from(time: Time) -> Self {
        UNIX_EPOCH + Duration::from_millis(time.0)
    }
}

impl fmt::Display for Time {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        humantime::format_rfc3339_seconds((*self).into()).fmt(f)
    }
}

impl FromStr for Time {
    type Err = humantime::TimestampError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        humantime::parse_rfc3339(text).map(Self::from)
    }
}

impl Serialize for Time {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if !serializer.is_human_readable() {
            serializer.serialize_u64(self.0)
        } else if *self == self.whole_seconds() {
            serializer.collect_str(self)
        } else {
            serializer.collect_str(&humantime::format_rfc3339_millis((*self).into()))
        }
    }
}

impl<'de> Deserialize<'de> for Time {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        if deserializer.is_human_readable() {
            super::parse_from(deserializer)
        } else {
            u64::deserialize(deserializer).map(Self::from_millis)
        }
    }
}

/// One reading of both clocks: the steady one that deadlines go by, and the time of day.
#[derive(Clone, Copy, Debug)]
pub struct Now {
    pub instant: Instant,
    pub time: Time,
}
