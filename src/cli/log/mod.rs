//! Logs on standard error: terse lines for people, or JSON for programs.
//!
//! An event's fields only repeat what its message says, so the terse form leaves them out.

pub mod children;
mod json;
mod queue;
pub mod usage;

use std::{
    backtrace::{Backtrace, BacktraceStatus},
    cell::OnceCell,
    fmt,
    panic::{self, PanicHookInfo},
    sync::OnceLock,
};

use mirrornet::Name;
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

pub use self::queue::{Stderr, flush};
use super::Global;

/// The variable that stands in for `--log-format`.
pub const FORMAT_VARIABLE: &str = "MIRROR_LOG_FORMAT";

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    Text,
    Json,
}

/// Set if the logs are JSON, to the node that the command acts as.
static JSON: OnceLock<Option<Name>> = OnceLock::new();

thread_local! {
    static SPEAKER: OnceCell<Name> = const { OnceCell::new() };
}

/// Starts logging. `libraries` is the level of the `mirrornet_*` crates, short of `-v` or `-q`.
pub fn start(global: &Global, node: Option<Name>, libraries: Level) {
    let (command, libraries, others) = match (global.quiet, global.verbose) {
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
    if global.log_format == Format::Json {
        JSON.get_or_init(|| node);
    }
    panic::set_hook(Box::new(report_panic));
    let lines = tracing_subscriber::fmt::layer().event_format(Lines).with_writer(|| Stderr);
    tracing_subscriber::registry().with(targets).with(lines).init();
}

/// Whether standard error is for lines of JSON alone.
pub fn is_json() -> bool {
    JSON.get().is_some()
}

/// Puts a relay's name before whatever this thread logs.
pub fn speak_as(name: &Name) {
    SPEAKER.with(|speaker| speaker.set(name.clone()).ok());
}

fn speaker() -> Option<Name> {
    SPEAKER.try_with(|speaker| speaker.get().cloned()).ok().flatten()
}

fn report_panic(panic: &PanicHookInfo<'_>) {
    let backtrace = Backtrace::capture();
    let text = match backtrace.status() {
        BacktraceStatus::Captured => format!("{panic}\n{backtrace}"),
        _ => panic.to_string(),
    };
    let line = if is_json() { json::Line::new(Level::ERROR, text).to_string() } else { text };
    queue::write(format!("{line}\n").as_bytes());
    flush();
}

struct Lines;

impl<S, N> FormatEvent<S, N> for Lines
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
        if is_json() {
            return writeln!(line, "{}", json::Line::of(event));
        }
        line.write_str(match *event.metadata().level() {
            Level::ERROR => "error: ",
            Level::WARN => "warning: ",
            Level::INFO => "",
            _ => "debug: ",
        })?;
        speaker().map_or(Ok(()), |name| write!(line, "{name}: "))?;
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
