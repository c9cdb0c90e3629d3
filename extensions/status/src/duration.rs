//! Shows a duration to a person.

use std::time::Duration;

/// `0.4 ms`, `212 ms`, `5.0 s`, `12 min` or `3 h`.
pub fn format_duration(time: Duration) -> String {
    match time.as_secs_f64() {
        secs if secs < 0.01 => format!("{:.1} ms", secs * 1e3),
        secs if secs < 1.0 => format!("{:.0} ms", secs * 1e3),
        secs if secs < 120.0 => format!("{secs:.1} s"),
        secs if secs < 7200.0 => format!("{:.0} min", secs / 60.0),
        secs if secs < 172_800.0 => format!("{:.0} h", secs / 3600.0),
        secs => format!("{:.0} days", secs / 86_400.0),
    }
}
