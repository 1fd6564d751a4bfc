//! `RANGE` frames of months and days.

use std::sync::Arc;

use chrono::{DateTime, Months, NaiveDateTime, TimeDelta, TimeZone};
use datafusion::arrow::array::timezone::Tz;
use datafusion::arrow::array::{Int64Array, TimestampSecondArray};
use datafusion::prelude::SessionConfig;
use rand::prelude::*;

use super::assert_placed_as;
use crate::harness::*;

/// `window` over the rows `c0`, a number from 0, and `c1`, a time in seconds.
async fn evaluate(config: SessionConfig, zone: &str, times: &[Option<i64>], window: &str) -> Vec<String> {
    let session = session(config.clone());
    let ids = Int64Array::from_iter_values(0..times.len() as i64);
    let times = TimestampSecondArray::from(times.to_vec()).with_timezone(zone);
    register(&session, "t", vec![vec![batch(vec![Arc::new(ids), Arc::new(times)])]]);
    let outcome = run(&session, &format!("SELECT c0, {window} FROM t ORDER BY c0")).await;
    assert_placed_as(&outcome, &config);
    outcome.last_column()
}

fn seconds(zone: &str, local: &str) -> i64 {
    let local = NaiveDateTime::parse_from_str(local, "%F %R").unwrap();
    zone.parse::<Tz>().unwrap().from_local_datetime(&local).unwrap().timestamp()
}

#[tokio::test(flavor = "multi_thread")]
async fn repeated_and_skipped_times_are_those_of_postgresql() {
    // The last number is `(time + interval) - time` in seconds, from PostgreSQL 15.
    for (zone, time, bound, distance) in [
        ("America/New_York", "2024-11-04 01:30", "'1 day' PRECEDING", -86400),
        ("America/New_York", "2024-11-02 01:30", "'1 day' FOLLOWING", 90000),
        ("America/New_York", "2024-03-09 02:30", "'1 day' FOLLOWING", 86400),
        ("America/New_York", "2024-03-11 02:30", "'1 day' PRECEDING", -82800),
        ("America/New_York", "2024-02-10 02:30", "'1 month 1 day' FOLLOWING", 2592000),
        ("America/New_York", "2024-12-03 01:30", "'1 month' PRECEDING", -2592000),
        ("Australia/Lord_Howe", "2024-04-08 01:45", "'1 day' PRECEDING", -86400),
        ("Pacific/Apia", "2011-12-29 12:00", "'1 day' FOLLOWING", 86400),
        ("Europe/Berlin", "2024-03-31 12:00", "'1 month 2 hours' PRECEDING", -2682000),
    ] {
        let times = [0, distance - 1, distance, distance + 1].map(|later| Some(seconds(zone, time) + later));
        let window = format!("sum(c0) OVER (ORDER BY c1 RANGE BETWEEN INTERVAL {bound} AND INTERVAL {bound})");
        for config in [forced_config(), cpu_config()] {
            assert_eq!(evaluate(config, zone, &times, &window).await[0], "2", "{time} in {zone}, {bound}");
        }
    }
}

/// The last time at which the clocks show what `step` makes of `time`. If they never do, they would have but for their change.
fn on_the_clock(zone: Tz, time: i64, step: impl Fn(NaiveDateTime) -> NaiveDateTime) -> i64 {
    let clock = |time: i64| DateTime::from_timestamp(time, 0).unwrap().with_timezone(&zone).naive_local();
    let wanted = step(clock(time));
    let mut nearby = (-30..=30).rev().map(|half_hours| wanted.and_utc().timestamp() + 1800 * half_hours);
    let last_not_past = nearby.find(|&time| clock(time) <= wanted).unwrap();
    last_not_past + (wanted - clock(last_not_past)).num_seconds()
}

/// Months, days and hours.
type Interval = [i64; 3];

fn add(zone: Tz, mut time: i64, [months, days, hours]: Interval) -> i64 {
    let count = Months::new(months.unsigned_abs() as u32);
    if months != 0 {
        time = on_the_clock(zone, time, |local| if months > 0 { local + count } else { local - count });
    }
    if days != 0 {
        time = on_the_clock(zone, time, |local| local + TimeDelta::days(days));
    }
    time + 3600 * hours
}

#[tokio::test(flavor = "multi_thread")]
async fn random_frames_around_month_ends_and_clock_changes_equal_their_definition() {
    for seed in seeds(120) {
        let random = &mut StdRng::seed_from_u64(seed);
        let zone =
            *["America/New_York", "Europe/Berlin", "Australia/Lord_Howe", "UTC", "-03:30"].choose(random).unwrap();
        let days = ["01-28", "02-08", "02-27", "03-09", "03-28", "04-06", "10-01", "10-26", "10-30", "11-02", "12-01"];
        let days: Vec<_> =
            days.choose_multiple(random, 4).map(|day| seconds(zone, &format!("2024-{day} 00:00"))).collect();
        let mut draw_time = || days.choose(random).unwrap() + 1800 * random.random_range(0..4 * 48);
        let times: Vec<_> = (0..300).map(|row| (row % 50 > 0).then(&mut draw_time)).collect();

        let mut intervals = [[0, 0, 5], [0, 1, 0], [0, 2, 3], [1, 0, 0], [1, 1, 0]].to_vec();
        intervals
            .splice(0..0, intervals.clone().into_iter().rev().map(|parts| parts.map(|part| -part)).chain([[0; 3]]));
        let first = random.random_range(0..intervals.len());
        let last = random.random_range(first..intervals.len());
        let start = random.random_bool(0.7).then_some(intervals[first]);
        let end = random.random_bool(0.9).then_some(intervals[last]);
        let text = |bound: Option<Interval>, edge| match bound {
            None => format!("UNBOUNDED {edge}"),
            Some([0, 0, 0]) => "CURRENT ROW".into(),
            Some(parts) => {
                let [months, days, hours] = parts.map(i64::abs);
                let side = if parts < [0; 3] { "PRECEDING" } else { "FOLLOWING" };
                format!("INTERVAL '{months} months {days} days {hours} hours' {side}")
            }
        };
        let function = *["sum(c0)", "max(c0)", "last_value(CAST(c1 AS BIGINT))"].choose(random).unwrap();
        let direction = *[1, -1].choose(random).unwrap();
        let order = if direction > 0 { "ASC" } else { "DESC NULLS LAST" };
        let frame = format!("RANGE BETWEEN {} AND {}", text(start, "PRECEDING"), text(end, "FOLLOWING"));
        let window = format!("{function} OVER (ORDER BY c1 {order} {frame})");

        let place = |time: Option<i64>| time.map_or(i64::MAX, |time| time * direction);
        let expected = times.iter().map(|time| {
            let bound = |parts: Interval| {
                place(time.map(|time| add(zone.parse().unwrap(), time, parts.map(|it| it * direction))))
            };
            let places = start.map_or(i64::MIN, bound)..=end.map_or(i64::MAX, bound);
            let frame = (0..).zip(&times).filter(|(_, time)| places.contains(&place(**time)));
            let value = match function {
                "sum(c0)" => frame.map(|(id, _)| id).reduce(|sum, id| sum + id),
                "max(c0)" => frame.map(|(id, _)| id).max(),
                _ => frame.max_by_key(|(_, time)| place(**time)).and_then(|(_, time)| *time),
            };
            value.map_or("NULL".into(), |value| value.to_string())
        });
        let expected: Vec<_> = expected.collect();
        for config in [forced_config(), cpu_config().with_batch_size(*[1, 7, 8192].choose(random).unwrap())] {
            assert_eq!(evaluate(config, zone, &times, &window).await, expected, "seed {seed}: {window} in {zone}");
        }
    }
}
