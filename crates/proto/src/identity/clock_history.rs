//! What a controller's clock has read while it ran, so that no jump of it can age anything.
//!
//! Only time that was seen to pass counts. A gap between two runs cannot be told from a clock that
//! was wrong at the start, so it does not count either.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Time;

/// A clock that is off by less is merely being adjusted.
const TOLERANCE: Duration = Duration::from_secs(5);
const MAX_SPANS: usize = 256;

/// A stretch in which the clock ran steadily.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
struct Span {
    from: Time,
    to: Time,
    /// The gap before it, if that was a stop and no jump.
    stopped_for: Duration,
}

/// Oldest first. Every question takes the last span to reach `now`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ClockHistory(Vec<Span>);

impl ClockHistory {
    pub fn steady_since(from: Time) -> Self {
        Self(vec![Span { from, to: from, stopped_for: Duration::ZERO }])
    }

    fn newest_first(&self, now: Time) -> impl Iterator<Item = Span> {
        let spans = self.0.iter().rev().enumerate();
        spans.map(
            move |(at, span)| {
                if at == 0 { Span { from: span.from.min(now), to: now, ..*span } } else { *span }
            },
        )
    }

    /// The lowest reading of the last `age`. Whatever is dated before it is surely that old.
    pub(crate) fn cutoff(&self, now: Time, mut age: Duration) -> Time {
        let mut lowest = now;
        for Span { from, to, .. } in self.newest_first(now) {
            match age.checked_sub(to.since(from)).filter(|left| !left.is_zero()) {
                Some(left) => (age, lowest) = (left, lowest.min(from)),
                None => return lowest.min(to - age),
            }
        }
        Time::default()
    }

    /// Whatever was to last for `lifetime`, and ended before this time, has surely ended.
    pub(crate) fn surely_past(&self, now: Time, lifetime: Duration) -> Time {
        now.min(self.cutoff(now, lifetime) + lifetime)
    }

    /// How old something with this date surely is.
    pub fn age(&self, now: Time, date: Time) -> Duration {
        let mut age = Duration::ZERO;
        for Span { from, to, .. } in self.newest_first(now) {
            age += to.since(from.max(date));
            if date >= from {
                break;
            }
        }
        age
    }

    /// How long ago something with this date was, if the clock was right whenever the controller
    /// started. Unlike [`Self::age`], it counts the time between runs.
    pub fn elapsed(&self, now: Time, date: Time) -> Duration {
        let since = self.newest_first(now).take_while(|span| span.from > date);
        let stops: Duration = since.map(|span| span.stopped_for.min(span.from.since(date))).sum();
        // A start whose clock has been set back since was no such long stop.
        let age = self.age(now, date);
        (age + stops).min(now.since(date)).max(age)
    }

    /// The start and end of the last time since `date` in which it saw nothing for longer than `least`.
    pub(crate) fn last_gap(&self, now: Time, date: Time, least: Duration) -> Option<(Time, Time)> {
        // The end of the oldest is made up, once that stands for several.
        let spans = self.0.get(usize::from(self.0.len() >= MAX_SPANS)..)?;
        let mut gaps = spans.windows(2).map(|it| (it[0].to.max(date), it[1].from));
        gaps.rfind(|(from, to)| to.since(*from) > least && *to <= now)
    }

    fn extend(&mut self, now: Time) {
        if let Some(last) = self.0.last_mut() {
            last.to = now.max(last.from);
        }
    }

    fn begin(&mut self, now: Time, is_start: bool) -> ClockStep {
        let before = self.0.last().map_or(Time::default(), |last| last.to);
        let stopped_for = if is_start { now.since(before) } else { Duration::ZERO };
        self.0.push(Span { from: now, to: now, stopped_for });
        if self.0.len() > MAX_SPANS
            && let [oldest, next, ..] = &mut self.0[..]
        {
            // The two become one that claims no later reading than either had.
            let (first, second) = (oldest.to.since(oldest.from), next.to.since(next.from));
            let from = oldest.from.min(next.from - first);
            *next = Span { from, to: from + first + second, ..*oldest };
            self.0.remove(0);
        }
        if now + TOLERANCE < before { ClockStep::Back } else { ClockStep::Ahead }
    }

    /// Makes the last span the one that a steady clock has been in since `before`, if there is one.
    fn resume(&mut self, before: &Reading, until: Time) -> bool {
        let is_between =
            |from: Time, time: Time| (from - TOLERANCE..=until + TOLERANCE).contains(&time);
        let own = self.0.iter().rposition(|span| span.from == before.span);
        // Replicas that started meanwhile have begun spans, and this process saw that nothing jumped.
        if let Some(own) = own
            && self.0[own + 1..].iter().all(|span| is_between(self.0[own].to, span.from))
        {
            self.0.truncate(own + 1);
            return true;
        }
        self.0.last().is_some_and(|last| is_between(before.time, last.to))
    }
}

/// One process's comparison of the time of day with its uptime. Replicas each have their own.
#[derive(Clone, Debug, Default)]
pub struct ClockWatch(Option<Reading>);

#[derive(Clone, Copy, Debug)]
struct Reading {
    time: Time,
    uptime: Duration,
    /// The start of the span that it belongs to.
    span: Time,
}

/// How a reading follows the history.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ClockStep {
    Steady,
    Ahead,
    Back,
}

impl ClockWatch {
    /// Brings `history` up to `now`.
    pub fn read(&mut self, history: &mut ClockHistory, now: Time, uptime: Duration) -> ClockStep {
        let expected = self.0.map(|before| before.time + uptime.saturating_sub(before.uptime));
        let has_jumped = expected.is_some_and(|it| it.distance(now) > TOLERANCE);
        let resumed = self.0.zip(expected).filter(|(before, until)| history.resume(before, *until));
        if let Some((_, expected)) = resumed {
            history.extend(if has_jumped { expected } else { now });
        }
        let step = match resumed.is_some() && !has_jumped {
            true => ClockStep::Steady,
            false => history.begin(now, !has_jumped),
        };
        self.0 = history.0.last().map(|last| Reading { time: now, uptime, span: last.from });
        step
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const DAY: Duration = Duration::from_secs(24 * 3600);

    /// A process with its clock, and the dates that it gave with the uptime of each.
    #[derive(Default)]
    struct Run {
        history: ClockHistory,
        watch: ClockWatch,
        now: Time,
        uptime: Duration,
        dates: Vec<(Time, Duration)>,
    }

    impl Run {
        fn pass(&mut self, span: Duration, then_jump_to: Option<Time>) {
            (self.now, self.uptime) = (then_jump_to.unwrap_or(self.now + span), self.uptime + span);
            self.watch.read(&mut self.history, self.now, self.uptime);
            self.dates.push((self.now, self.uptime));
        }
    }

    fn day(number: u32) -> Time {
        Time::default() + DAY * (20_000 + number)
    }

    #[test]
    fn a_steady_clock_is_believed_and_a_short_jump_ahead_costs_nothing() {
        let mut run = Run::default();
        run.pass(Duration::ZERO, Some(day(0)));
        run.pass(DAY * 10, None);
        run.pass(Duration::ZERO, Some(day(375)));
        assert_eq!(run.history.cutoff(run.now, DAY * 7), day(3));
        assert_eq!(run.history.surely_past(run.now, DAY), day(10));
        assert_eq!(run.history.age(run.now, day(9)), DAY);
        run.pass(Duration::ZERO, Some(day(10)));
        run.pass(DAY, None);
        assert_eq!(run.history.cutoff(run.now, DAY * 7), day(4));
    }

    #[test]
    fn a_gap_is_the_last_long_one_since_a_date_that_has_ended() {
        let mut run = Run::default();
        for number in [0, 40, 45, 100, 400, 101] {
            run.pass(Duration::ZERO, Some(day(number)));
        }
        let since = |number| run.history.last_gap(run.now, day(number), DAY * 30);
        assert_eq!(since(0), Some((day(45), day(100))));
        assert_eq!(since(60), Some((day(60), day(100))));
        assert_eq!(since(70), None);
    }

    #[test]
    fn short_stops_do_not_add_up_to_a_gap() {
        let mut run = Run::default();
        for number in 0..2 * MAX_SPANS as u32 {
            run.pass(Duration::ZERO, Some(day(number)));
        }
        assert_eq!(run.history.last_gap(run.now, day(0), DAY * 30), None);
    }

    #[test]
    fn a_stop_counts_as_elapsed_and_a_jump_does_not() {
        let mut run = Run::default();
        run.pass(Duration::ZERO, Some(day(0)));
        run.pass(DAY, None);
        run.watch = ClockWatch::default();
        run.pass(Duration::ZERO, Some(day(5)));
        run.pass(DAY, Some(day(370)));
        assert_eq!(
            (run.history.age(run.now, day(0)), run.history.elapsed(run.now, day(0))),
            (DAY * 2, DAY * 6)
        );
    }

    #[test]
    fn a_start_with_a_clock_that_is_then_set_back_was_no_stop() {
        let mut run = Run::default();
        run.pass(Duration::ZERO, Some(day(0)));
        run.watch = ClockWatch::default();
        run.pass(Duration::ZERO, Some(day(30)));
        run.pass(DAY, Some(day(1)));
        assert_eq!(run.history.elapsed(run.now, day(0)), DAY);
    }

    #[test]
    fn a_replica_that_keeps_restarting_costs_the_others_no_time() {
        let (mut stored, mut steady) = (ClockHistory::default(), ClockWatch::default());
        steady.read(&mut stored, day(0), Duration::ZERO);
        for number in 1..10 {
            ClockWatch::default().read(&mut stored, day(number), Duration::ZERO);
            let mut reloaded = stored.clone();
            assert_eq!(steady.read(&mut reloaded, day(number), DAY * number), ClockStep::Steady);
            assert_eq!(reloaded.age(day(number), day(0)), DAY * number);
        }
    }

    #[test]
    fn short_runs_add_up() {
        let mut run = Run::default();
        for number in 0..400 {
            run.watch = ClockWatch::default();
            run.pass(Duration::ZERO, Some(day(number)));
            run.pass(DAY / 4, None);
        }
        assert_eq!(run.history.cutoff(run.now, DAY * 7), day(372));
        assert!(run.history.0.len() == MAX_SPANS && run.history.cutoff(run.now, DAY * 99) > day(0));
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: proptest::test_runner::RngSeed::Fixed(1), cases: 64, ..Default::default()
        })]

        #[test]
        fn nothing_passes_for_older_than_it_is(
            steps in prop::collection::vec((0..5u32, prop::option::of(0..60u32), any::<bool>()), 1..300),
            limit in 1..400u32,
        ) {
            let mut run = Run { now: day(0), ..Run::default() };
            for (days, jump, restarts) in steps {
                if restarts {
                    run.watch = ClockWatch::default();
                }
                run.pass(DAY * days, jump.map(day));
            }
            let cutoff = run.history.cutoff(run.now, DAY * limit);
            for (date, uptime) in &run.dates {
                let age = run.uptime - *uptime;
                prop_assert!(*date >= cutoff || age >= DAY * limit);
                prop_assert!(run.history.age(run.now, *date) <= age);
            }
        }
    }
}
