//! Logs on standard error: terse lines for people, or JSON for programs.
//!
//! An event's fields only repeat what its message says, so the terse form leaves them out.

pub(crate) mod children;
mod json;
pub(crate) mod node;
mod options;
mod queue;
mod usage;

use std::{
    backtrace::{Backtrace, BacktraceStatus},
    fmt,
    panic::{self, PanicHookInfo},
};

use tracing::{
    Event, Level, Subscriber,
    field::{Field, Visit},
};
use tracing_subscriber::{
    field::VisitOutput,
    filter::Targets,
    fmt::{
        FmtContext, FormatEvent, FormatFields,
        format::{DefaultVisitor, Writer},
    },
    prelude::*,
    registry::LookupSpan,
};

use self::{json::JsonLine, options::LogFormat};
pub(crate) use self::{
    options::LogOptions,
    queue::{Stderr, flush},
    usage::report_usage_error,
};
use crate::Name;

/// Starts logging. `libraries` is the level of the `mirrornet_*` crates without `-v` or `-q`.
pub(crate) fn start(options: &LogOptions, acting_as: Option<Name>, libraries: Level) {
    let (command, libraries, others) = match (options.quiet, options.verbose) {
        (true, _) => (Level::ERROR, Level::ERROR, Level::ERROR),
        (_, true) => (Level::DEBUG, Level::DEBUG, Level::WARN),
        _ => (Level::INFO, libraries, Level::ERROR),
    };
    let targets = Targets::new()
        .with_target("mirrornet::", command)
        .with_target("mirrornet_metrics", command)
        .with_target("mirrornet_registry", command)
        .with_target("mirrornet", libraries)
        // A link to a NATS route reports its own failures.
        .with_target("async_nats", tracing::level_filters::LevelFilter::OFF)
        .with_default(others);
    if options.log_format == LogFormat::Json {
        json::enable();
    }
    if let Some(name) = acting_as {
        node::set_for_process(name);
    }
    panic::set_hook(Box::new(report_panic));
    let lines = tracing_subscriber::fmt::layer().event_format(LineFormat).with_writer(|| Stderr);
    tracing_subscriber::registry().with(targets).with(lines).init();
}

/// Whether standard error may show a progress bar, which neither `-q` nor a JSON log allows.
pub(crate) fn allows_progress() -> bool {
    !json::is_enabled() && tracing::enabled!(Level::INFO)
}

fn report_panic(panic: &PanicHookInfo<'_>) {
    let backtrace = Backtrace::capture();
    let text = match backtrace.status() {
        BacktraceStatus::Captured => format!("{panic}\n{backtrace}"),
        _ => panic.to_string(),
    };
    let line =
        if json::is_enabled() { JsonLine::new(Level::ERROR, text).to_string() } else { text };
    queue::write(format!("{line}\n").as_bytes());
    flush();
}

struct LineFormat;

impl<S, N> FormatEvent<S, N> for LineFormat
where
    S: Subscriber + for<'a> LookupSpan<'a>,
    N: for<'a> FormatFields<'a> + 'static,
{
    fn format_event(
        &self,
        _: &FmtContext<'_, S, N>,
        mut line: Writer<'_>,
        event: &Event<'_>,
    ) -> fmt::Result {
        if json::is_enabled() {
            return writeln!(line, "{}", JsonLine::of(event));
        }
        line.write_str(match *event.metadata().level() {
            Level::ERROR => "error: ",
            Level::WARN => "warning: ",
            Level::INFO => "",
            _ => "debug: ",
        })?;
        node::of_thread().map_or(Ok(()), |name| write!(line, "{name}: "))?;
        let is_foreign = !event.metadata().target().starts_with("mirrornet");
        let mut words = DefaultVisitor::new(line.by_ref(), true);
        event.record(&mut |field: &Field, value: &dyn fmt::Debug| {
            if is_foreign || field.name() == "message" {
                words.record_debug(field, value);
            }
        });
        words.finish()?;
        writeln!(line)
    }
}
