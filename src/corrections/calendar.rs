//! Adds months and days to a time as PostgreSQL does. Arrow gives up at a local time that is repeated or skipped.

use chrono::{DateTime, MappedLocalTime, Months, NaiveDateTime, Offset, TimeDelta, TimeZone};
use datafusion::arrow::array::timezone::Tz;

pub const SECONDS_PER_DAY: i128 = 86_400;
const SECONDS_PER_MEAN_MONTH: i128 = 2_629_746;

/// Both times are seconds since the epoch. The months are added first, and each step keeps the time on the clocks of `zone`.
pub fn shift(seconds: i128, months: i64, days: i64, zone: Option<Tz>) -> i128 {
    let in_calendar = || {
        let mut time = DateTime::from_timestamp(seconds.try_into().ok()?, 0)?.naive_utc();
        if months != 0 {
            let count = Months::new(months.unsigned_abs().try_into().ok()?);
            let add = if months > 0 { NaiveDateTime::checked_add_months } else { NaiveDateTime::checked_sub_months };
            time = on_the_clock(time, zone, |local| add(local, count))?;
        }
        if days != 0 {
            time = on_the_clock(time, zone, |local| local.checked_add_signed(TimeDelta::try_days(days)?))?;
        }
        Some(time.and_utc().timestamp().into())
    };
    // The calendar ends 262,000 years from now.
    in_calendar().unwrap_or(seconds + i128::from(months) * SECONDS_PER_MEAN_MONTH + i128::from(days) * SECONDS_PER_DAY)
}

/// A local time that comes twice means the second. One that is skipped is read by the clock from before the change.
fn on_the_clock(
    utc: NaiveDateTime,
    zone: Option<Tz>,
    step: impl Fn(NaiveDateTime) -> Option<NaiveDateTime>,
) -> Option<NaiveDateTime> {
    let Some(zone) = zone else { return step(utc) };
    let local = step(utc.checked_add_offset(zone.offset_from_utc_datetime(&utc).fix())?)?;
    let offset = match zone.offset_from_local_datetime(&local) {
        MappedLocalTime::Single(offset) | MappedLocalTime::Ambiguous(_, offset) => offset,
        MappedLocalTime::None => zone.offset_from_utc_datetime(&local.checked_sub_signed(TimeDelta::days(1))?),
    };
    local.checked_sub_offset(offset.fix())
}
