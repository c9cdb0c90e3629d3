//! Terse logs on standard error.

use std::{cell::OnceCell, fmt, io};

use mirrornet::Name;
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::{
    filter::Targets,
    fmt::{FmtContext, FormatEvent, FormatFields, format::Writer},
    prelude::*,
    registry::LookupSpan,
};

use super::Global;

thread_local! {
    static SPEAKER: OnceCell<Name> = const { OnceCell::new() };
}

/// Starts logging. `libraries` is the level of the `mirrornet_*` crates, short of `-v` or `-q`.
pub fn start(global: &Global, libraries: Level) {
    let (command, libraries, others) = match (global.quiet, global.verbose) {
        (true, _) => (Level::ERROR, Level::ERROR, Level::ERROR),
        (_, true) => (Level::DEBUG, Level::DEBUG, Level::WARN),
        _ => (Level::INFO, libraries, Level::ERROR),
    };
    let targets = Targets::new()
        .with_target("mirrornet::", command)
        .with_target("mirrornet_registry", command)
        .with_target("mirrornet", libraries)
        .with_default(others);
    let lines = tracing_subscriber::fmt::layer().event_format(Terse).with_writer(io::stderr);
    tracing_subscriber::registry().with(targets).with(lines).init();
}

/// Puts a relay's name before whatever this thread logs.
pub fn speak_as(name: &Name) {
    SPEAKER.with(|speaker| speaker.set(name.clone()).ok());
}

struct Terse;

impl<S, N> FormatEvent<S, N> for Terse
where
    S: Subscriber + for<'a> LookupSpan<'a>,
    N: for<'a> FormatFields<'a> + 'static,
{
    fn format_event(
        &self,
        context: &FmtContext<'_, S, N>,
        mut line: Writer<'_>,
        event: &Event<'_>,
    ) -> fmt::Result {
        line.write_str(match *event.metadata().level() {
            Level::ERROR => "error: ",
            Level::WARN => "warning: ",
            Level::INFO => "",
            _ => "debug: ",
        })?;
        SPEAKER.with(|speaker| speaker.get().map_or(Ok(()), |name| write!(line, "{name}: ")))?;
        context.format_fields(line.by_ref(), event)?;
        writeln!(line)
    }
}
