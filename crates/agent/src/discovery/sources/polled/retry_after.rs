//! How long a busy server is left alone.

use std::time::{Duration, SystemTime};

use reqwest::header::{DATE, HeaderMap, RETRY_AFTER};

/// One wrong header must not hide a roster for good.
const LONGEST: Duration = Duration::from_secs(3600);

/// `Retry-After`, as seconds or a date. A date is measured by the server's own clock, if it gives that.
pub fn read(headers: &HeaderMap, now: SystemTime) -> Option<Duration> {
    let text = |name| headers.get(name)?.to_str().ok();
    let date = |name| httpdate::parse_http_date(text(name)?).ok();
    let wait = match text(RETRY_AFTER)?.parse() {
        Ok(seconds) => Duration::from_secs(seconds),
        Err(_) => date(RETRY_AFTER)?.duration_since(date(DATE).unwrap_or(now)).unwrap_or_default(),
    };
    Some(wait.min(LONGEST))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn seconds_and_dates_are_read_and_bounded() {
        let wait = |value: &str| {
            let headers = [(RETRY_AFTER, value), (DATE, "Thu, 01 Jan 2026 00:00:00 GMT")];
            let headers = headers.map(|(name, value)| (name, value.parse().unwrap()));
            read(&headers.into_iter().collect(), SystemTime::UNIX_EPOCH).map(|it| it.as_secs())
        };
        assert_eq!(wait("120"), Some(120));
        assert_eq!(wait("Thu, 01 Jan 2026 00:01:30 GMT"), Some(90));
        assert_eq!(wait("Wed, 31 Dec 2025 00:00:00 GMT"), Some(0));
        assert_eq!(wait("99999999999"), Some(3600));
        assert_eq!(wait("-1"), None);
    }
}
